#include "backends/spirv/vulkan/features.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

namespace kiln::vulkan {

namespace {

using spirv::Feature;

constexpr VkBool32 on = VK_TRUE;

// These are newer than the headers of Debian 12.
struct FloatControls2Features {
  std::uint32_t sType;
  void* pNext;
  VkBool32 shaderFloatControls2;
};
struct FmaFeatures {
  std::uint32_t sType;
  void* pNext;
  VkBool32 shaderFmaFloat16, shaderFmaFloat32, shaderFmaFloat64;
};

struct CooperativeMatrixFeatures {
  std::uint32_t sType;
  void* pNext;
  VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
};

/// What every structure starts with. Its type may be one that our headers lack.
struct Link {
  std::uint32_t type;
  const void* next;
};

template <class Struct>
struct Structure {
  std::uint32_t type;
};

#define KILN_STRUCTURE(Name, TYPE) \
  Structure<VkPhysicalDevice##Name> { VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##TYPE }
constexpr auto core = KILN_STRUCTURE(Features2, FEATURES_2);
constexpr auto v11 = KILN_STRUCTURE(Vulkan11Features, VULKAN_1_1_FEATURES);
constexpr auto v12 = KILN_STRUCTURE(Vulkan12Features, VULKAN_1_2_FEATURES);
constexpr auto v13 = KILN_STRUCTURE(Vulkan13Features, VULKAN_1_3_FEATURES);
constexpr auto narrow = KILN_STRUCTURE(ShaderFloat16Int8Features, SHADER_FLOAT16_INT8_FEATURES);
constexpr auto storage8 = KILN_STRUCTURE(8BitStorageFeatures, 8BIT_STORAGE_FEATURES);
constexpr auto storage16 = KILN_STRUCTURE(16BitStorageFeatures, 16BIT_STORAGE_FEATURES);
constexpr auto atomics64 = KILN_STRUCTURE(ShaderAtomicInt64Features, SHADER_ATOMIC_INT64_FEATURES);
constexpr auto memory_model = KILN_STRUCTURE(VulkanMemoryModelFeatures, VULKAN_MEMORY_MODEL_FEATURES);
constexpr auto timelines = KILN_STRUCTURE(TimelineSemaphoreFeatures, TIMELINE_SEMAPHORE_FEATURES);
constexpr auto float_atomics = KILN_STRUCTURE(ShaderAtomicFloatFeaturesEXT, SHADER_ATOMIC_FLOAT_FEATURES_EXT);
constexpr auto subgroups = KILN_STRUCTURE(SubgroupSizeControlFeatures, SUBGROUP_SIZE_CONTROL_FEATURES);
constexpr auto integer_dot =
    KILN_STRUCTURE(ShaderIntegerDotProductFeatures, SHADER_INTEGER_DOT_PRODUCT_FEATURES);
constexpr auto statistics =
    KILN_STRUCTURE(PipelineExecutablePropertiesFeaturesKHR, PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
#undef KILN_STRUCTURE
constexpr Structure<FloatControls2Features> controls2 = {1'000'528'000};
constexpr Structure<FmaFeatures> exact_fma = {1'000'579'000};
constexpr Structure<CooperativeMatrixFeatures> matrices = {1'000'506'000};

template <class Struct>
Struct struct_of(Structure<Struct>);

/// Where a chain may hold a feature.
struct Place {
  std::uint32_t type = 0;
  std::size_t offset = 0;
};

/// The first place is in kiln's own chain.
struct Flag {
  std::string_view name;
  std::array<Place, 2> places;
};

#define KILN_PLACE(structure, member) \
  Place { (structure).type, offsetof(decltype(struct_of(structure)), member) }
#define KILN_CORE(member)                          \
  Flag {                                           \
    #member, { KILN_PLACE(core, features.member) } \
  }
#define KILN_FLAG(member, own)           \
  Flag {                                 \
    #member, { KILN_PLACE(own, member) } \
  }
#define KILN_FLAG2(member, own, other)                              \
  Flag {                                                            \
    #member, { KILN_PLACE(own, member), KILN_PLACE(other, member) } \
  }
constexpr auto flags = std::to_array<std::pair<Feature, Flag>>({
    {Feature::int8, KILN_FLAG2(shaderInt8, v12, narrow)},
    {Feature::int16, KILN_CORE(shaderInt16)},
    {Feature::int64, KILN_CORE(shaderInt64)},
    {Feature::float64, KILN_CORE(shaderFloat64)},
    {Feature::storage8, KILN_FLAG2(storageBuffer8BitAccess, v12, storage8)},
    {Feature::storage16, KILN_FLAG2(storageBuffer16BitAccess, v11, storage16)},
    {Feature::buffer_float_add, KILN_FLAG(shaderBufferFloat32AtomicAdd, float_atomics)},
    {Feature::shared_float_add, KILN_FLAG(shaderSharedFloat32AtomicAdd, float_atomics)},
    {Feature::buffer_atomics64, KILN_FLAG2(shaderBufferInt64Atomics, v12, atomics64)},
    {Feature::shared_atomics64, KILN_FLAG2(shaderSharedInt64Atomics, v12, atomics64)},
    {Feature::float_controls2, KILN_FLAG(shaderFloatControls2, controls2)},
    {Feature::fma32, KILN_FLAG(shaderFmaFloat32, exact_fma)},
    {Feature::fma64, KILN_FLAG(shaderFmaFloat64, exact_fma)},
    {Feature::full_subgroups, KILN_FLAG2(computeFullSubgroups, subgroups, v13)},
    {Feature::float16, KILN_FLAG2(shaderFloat16, v12, narrow)},
    {Feature::memory_model, KILN_FLAG2(vulkanMemoryModel, v12, memory_model)},
    {Feature::device_scope, KILN_FLAG2(vulkanMemoryModelDeviceScope, v12, memory_model)},
    {Feature::cooperative_matrix, KILN_FLAG(cooperativeMatrix, matrices)},
    {Feature::integer_dot, KILN_FLAG2(shaderIntegerDotProduct, integer_dot, v13)},
});
// Every device of Vulkan 1.2 has the first, and every one with its extension the second.
constexpr Flag timeline_flag = KILN_FLAG2(timelineSemaphore, v12, timelines);
constexpr Flag statistics_flag = KILN_FLAG(pipelineExecutableInfo, statistics);
#undef KILN_PLACE
#undef KILN_CORE
#undef KILN_FLAG
#undef KILN_FLAG2

struct Extension {
  template <class Struct>
  constexpr Extension(const char* spelling, Structure<Struct> features, std::uint32_t since = 0)
      : name(spelling), type(features.type), bytes(sizeof(Struct)), version(since) {}
  explicit constexpr Extension(const char* spelling) : name(spelling) {}

  const char* name;
  std::uint32_t type = 0;  ///< Of its features, if it has any.
  std::size_t bytes = 0;
  std::uint32_t version = 0;  ///< A validation layer that is older rejects it.
};

constexpr auto known_extensions = std::to_array<Extension>({
    Extension("VK_KHR_portability_subset"),  // It must be enabled where it is offered.
    {VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, float_atomics},
    {VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, subgroups},
    {VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, integer_dot},
    {statistics_extension, statistics},
    {"VK_KHR_shader_float_controls2", controls2, VK_MAKE_API_VERSION(0, 1, 3, 283)},
    {"VK_KHR_shader_fma", exact_fma, VK_MAKE_API_VERSION(0, 1, 4, 335)},
    {"VK_KHR_cooperative_matrix", matrices, VK_MAKE_API_VERSION(0, 1, 3, 283)},
});

/// Every place in the chain that holds the flag.
std::vector<const std::byte*> find(const VkPhysicalDeviceFeatures2& chain, const Flag& flag) {
  std::vector<const std::byte*> found;
  Link link = {};
  for (const void* at = &chain; at != nullptr; at = link.next) {
    std::memcpy(&link, at, sizeof link);
    for (const Place& place : flag.places) {
      if (place.offset != 0 && place.type == link.type)
        found.push_back(static_cast<const std::byte*>(at) + place.offset);
    }
  }
  return found;
}

bool is_on(const VkPhysicalDeviceFeatures2& chain, const Flag& flag) {
  return std::ranges::any_of(find(chain, flag),
                             [](const std::byte* at) { return std::memcmp(at, &on, sizeof on) == 0; });
}

std::uint32_t validation_version(const Api& api, VkPhysicalDevice device) {
  for (const auto& layer : enumerate<VkLayerProperties>(api.vkEnumerateDeviceLayerProperties, device)) {
    if (std::string_view(layer.layerName) == validation_layer) return layer.specVersion;
  }
  return UINT32_MAX;
}

}  // namespace

bool contains(std::span<const char* const> extensions, std::string_view name) {
  return std::ranges::find(extensions, name) != extensions.end();
}

bool offers(const Api& api, VkPhysicalDevice device, std::string_view extension) {
  return std::ranges::any_of(
      enumerate<VkExtensionProperties>(api.vkEnumerateDeviceExtensionProperties, device, nullptr),
      [&](const VkExtensionProperties& each) { return extension == each.extensionName; });
}

Extensions usable_extensions(const Api& api, VkPhysicalDevice device) {
  const std::uint32_t version = validation_version(api, device);
  Extensions usable;
  for (const Extension& each : known_extensions) {
    if (each.version <= version && offers(api, device, each.name)) usable.push_back(each.name);
  }
  return usable;
}

FeatureChain::FeatureChain(const Extensions& extensions) {
  const auto add = [&](std::uint32_t type, std::size_t bytes) {
    std::vector<std::byte>& structure = rest_.emplace_back(bytes);
    const Link link = {type, std::exchange(head_.pNext, structure.data())};
    std::memcpy(structure.data(), &link, sizeof link);
  };
  for (const Extension& each : known_extensions) {
    if (each.bytes > 0 && contains(extensions, each.name)) add(each.type, each.bytes);
  }
  add(v12.type, sizeof(VkPhysicalDeviceVulkan12Features));
  add(v11.type, sizeof(VkPhysicalDeviceVulkan11Features));
}

void FeatureChain::enable(const std::set<Feature>& features) {
  const auto turn_on = [&](const Flag& flag) {
    for (const std::byte* at : find(head_, flag)) std::memcpy(const_cast<std::byte*>(at), &on, sizeof on);
  };
  turn_on(timeline_flag);
  turn_on(statistics_flag);
  for (const auto& [feature, flag] : flags) {
    if (features.contains(feature)) turn_on(flag);
  }
}

std::set<Feature> features_in(const VkPhysicalDeviceFeatures2& chain) {
  std::set<Feature> features;
  for (const auto& [feature, flag] : flags) {
    if (is_on(chain, flag)) features.insert(feature);
  }
  return features;
}

std::set<Feature> offered_features(const Api& api, VkPhysicalDevice device, const Extensions& extensions) {
  FeatureChain chain(extensions);
  api.vkGetPhysicalDeviceFeatures2(device, chain.head());
  return features_in(*chain.head());
}

bool has_timeline_semaphores(const VkPhysicalDeviceFeatures2& chain) { return is_on(chain, timeline_flag); }

std::string_view name_of(Feature feature) {
  if (feature == Feature::specials32) return "shaderSignedZeroInfNanPreserveFloat32";
  if (feature == Feature::specials64) return "shaderSignedZeroInfNanPreserveFloat64";
  return std::ranges::find(flags, feature, &std::pair<Feature, Flag>::first)->second.name;
}

}  // namespace kiln::vulkan
