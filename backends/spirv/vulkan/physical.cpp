#include "backends/spirv/vulkan/physical.h"

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include <fmt/core.h>

#include "backends/spirv/vulkan/matrices.h"

namespace kiln::vulkan {

namespace {

using spirv::Feature;

/// The widths to declare a mode for so that `width` has it: those that the device ties to it as well. None,
/// if one of them lacks it.
std::set<int> widths_for(int width, VkShaderFloatControlsIndependence independence, VkBool32 has16,
                         VkBool32 has32, VkBool32 has64) {
  std::set<int> widths = {width};
  if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) widths = {16, 32, 64};
  if (independence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY && width != 32) widths = {16, 64};
  const auto has = [&](int each) { return (each == 16 ? has16 : each == 32 ? has32 : has64) == VK_TRUE; };
  return std::ranges::all_of(widths, has) ? widths : std::set<int>();
}

spirv::FloatModes float_modes(const VkPhysicalDeviceVulkan12Properties& p, int width) {
  return {widths_for(width, p.denormBehaviorIndependence, p.shaderDenormPreserveFloat16,
                     p.shaderDenormPreserveFloat32, p.shaderDenormPreserveFloat64),
          widths_for(width, p.roundingModeIndependence, p.shaderRoundingModeRTEFloat16,
                     p.shaderRoundingModeRTEFloat32, p.shaderRoundingModeRTEFloat64)};
}

/// What lavapipe gets wrong without reporting it.
void note_lavapipe(std::uint32_t version, Capabilities& capabilities) {
  capabilities.is_lavapipe = true;
  // It ignores the conditions of branches past a depth of 80. Its own lowering may add a few levels.
  capabilities.max_nesting = 76;
  // The oldest release that was seen to need none of three workarounds. They are harmless where not needed.
  const bool old = version < VK_MAKE_API_VERSION(0, 26, 2, 0);
  capabilities.profile.bugs = {.folds_floats = old,
                               .misreads_origins = old,
                               .misrounds_doubles = true,
                               .has_loop_budget = old,
                               .max_unrolled_accesses = 128,
                               .folds_zeros = true};
}

Capabilities query_capabilities(const Api& api, VkPhysicalDevice device, const std::set<Feature>& features) {
  auto all = zeroed<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
  auto v11 =
      zeroed<VkPhysicalDeviceVulkan11Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
  auto v12 =
      zeroed<VkPhysicalDeviceVulkan12Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
  all.pNext = &v11;
  v11.pNext = &v12;
  // Only these two extensions say how many multiprocessors there are.
  auto nvidia = zeroed<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
  auto amd = zeroed<VkPhysicalDeviceShaderCoreProperties2AMD>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
  if (offers(api, device, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) v12.pNext = &nvidia;
  if (offers(api, device, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) v12.pNext = &amd;
  api.vkGetPhysicalDeviceProperties2(device, &all);
  const VkPhysicalDeviceLimits& limits = all.properties.limits;

  Capabilities capabilities;
  capabilities.description = fmt::format("{}, {}", all.properties.deviceName, v12.driverInfo);
  capabilities.features = features;
  capabilities.profile.float_controls2 = capabilities.features.contains(Feature::float_controls2);
  if (capabilities.features.contains(Feature::fma32)) capabilities.profile.exact_fma.insert(32);
  if (capabilities.features.contains(Feature::fma64)) capabilities.profile.exact_fma.insert(64);
  capabilities.profile.matrices = query_matrices(api, device, features);
  capabilities.profile.needs_vulkan_model =
      features.contains(Feature::memory_model) && !features.contains(Feature::device_scope);
  capabilities.profile.push_bytes = limits.maxPushConstantsSize;
  capabilities.profile.buffer_float_add = capabilities.features.contains(Feature::buffer_float_add);
  capabilities.profile.shared_float_add = capabilities.features.contains(Feature::shared_float_add);
  if (v12.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE) capabilities.features.insert(Feature::specials32);
  if (v12.shaderSignedZeroInfNanPreserveFloat64 == VK_TRUE) capabilities.features.insert(Feature::specials64);
  capabilities.profile.f32 = float_modes(v12, 32);
  capabilities.profile.f64 = float_modes(v12, 64);
  std::ranges::copy(limits.maxComputeWorkGroupCount, capabilities.max_groups.begin());
  std::ranges::copy(limits.maxComputeWorkGroupSize, capabilities.max_workgroup.begin());
  capabilities.subgroup_size = v11.subgroupSize;
  capabilities.has_shuffles = (v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                              (v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0;
  capabilities.cores = nvidia.shaderSMCount + amd.activeComputeUnitCount;
  capabilities.max_invocations = limits.maxComputeWorkGroupInvocations;
  capabilities.max_shared_bytes = limits.maxComputeSharedMemorySize;
  capabilities.max_bindings = std::min({limits.maxPerStageDescriptorStorageBuffers,
                                        limits.maxDescriptorSetStorageBuffers, limits.maxPerStageResources});
  capabilities.max_nesting = std::numeric_limits<int>::max();
  capabilities.max_binding_bytes = limits.maxStorageBufferRange;
  capabilities.max_allocation_bytes = v11.maxMemoryAllocationSize;
  capabilities.max_allocations = limits.maxMemoryAllocationCount;
  capabilities.atom_bytes = limits.nonCoherentAtomSize;
  capabilities.tick_ns = limits.timestampPeriod;
  // A view may have 8-byte elements, whatever its buffer has.
  capabilities.binding_alignment = std::max<std::uint64_t>(limits.minStorageBufferOffsetAlignment, 8);
  capabilities.unified_memory = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
                                all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  // The slowest of each kind does this in a tenth of the time that its driver allows: 500 ms on Panfrost,
  // and 2 s on amdgpu and Windows.
  const bool is_discrete = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (all.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU)
    capabilities.submission_work = is_discrete ? 1e11 : 1e9;
  capabilities.busy_invocations = is_discrete ? 1 << 19 : 1 << 13;
  if (v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) note_lavapipe(all.properties.driverVersion, capabilities);
  return capabilities;
}

int preference(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 4;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 3;
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: return 2;
    default: return 1;
  }
}

}  // namespace

Physical describe(const Api& api, VkPhysicalDevice device, std::uint32_t queue_family,
                  const std::set<Feature>& features) {
  Physical physical = {device, queue_family, query_capabilities(api, device, features)};
  const auto families =
      enumerate<VkQueueFamilyProperties>(api.vkGetPhysicalDeviceQueueFamilyProperties, device);
  physical.capabilities.clock_bits = static_cast<int>(families.at(queue_family).timestampValidBits);
  return physical;
}

std::vector<Physical> usable_devices(const Instance& instance) {
  const Api& api = instance.api();
  const auto properties_of = [&](VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties = {};
    api.vkGetPhysicalDeviceProperties(device, &properties);
    return properties;
  };
  // Equals keep the loader's order.
  std::multimap<int, VkPhysicalDevice, std::greater<>> all;
  for (VkPhysicalDevice device :
       enumerate<VkPhysicalDevice>(api.vkEnumeratePhysicalDevices, instance.handle()))
    all.emplace(preference(properties_of(device).deviceType), device);
  std::vector<Physical> usable;
  for (VkPhysicalDevice device : std::views::values(all)) {
    const auto families =
        enumerate<VkQueueFamilyProperties>(api.vkGetPhysicalDeviceQueueFamilyProperties, device);
    const auto family = std::ranges::find_if(families, [](const VkQueueFamilyProperties& each) {
      return (each.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
    });
    if (properties_of(device).apiVersion < VK_API_VERSION_1_2 || family == families.end()) continue;
    const Extensions extensions = usable_extensions(api, device);
    Physical& added =
        usable.emplace_back(describe(api, device, static_cast<std::uint32_t>(family - families.begin()),
                                     offered_features(api, device, extensions)));
    added.extensions = extensions;
    added.capabilities.has_statistics = contains(extensions, statistics_extension);
  }
  if (usable.empty()) throw_unavailable("no device supports compute shaders and Vulkan 1.2");
  return usable;
}

VkDevice create_device(const Api& api, const Physical& physical) {
  FeatureChain chain(physical.extensions);
  chain.enable(physical.capabilities.features);

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, physical.queue_family, 1, &priority};
  auto info = zeroed<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = chain.head();
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = static_cast<std::uint32_t>(physical.extensions.size());
  info.ppEnabledExtensionNames = physical.extensions.data();
  VkDevice device = VK_NULL_HANDLE;
  check(api.vkCreateDevice(physical.handle, &info, nullptr, &device), "open the device");
  return device;
}

}  // namespace kiln::vulkan
