// A Vulkan program that puts a kiln launch between two dispatches of its own, in one command buffer. It runs
// under the validation layer, with synchronisation checks, and fails if that says anything.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>

#include <kiln/kiln.h>
#include <kiln/vulkan.h>
#include <vulkan/vulkan.h>

namespace {

constexpr std::uint32_t count = 64;
constexpr std::uint64_t bytes = count * sizeof(float);

constexpr const char* others = R"(program others {
  buffer values: read_write f32[64]
  buffer total: scratch f32[]
  kernel sum workgroup(64) groups(1) {
    let all = workgroup_sum(values[local_index])
    if local_index == 0 { total[] = all }
  }
  kernel subtract workgroup(64) groups(1) { values[local_index] = total[] - values[local_index] }
})";

constexpr auto add_one = std::to_array<std::uint32_t>({
#include "add_one.inc"
});

void check(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("Vulkan failed with " + std::to_string(result));
}

template <class Info>
Info zeroed(VkStructureType type) {
  Info info = {};  // NOLINT(bugprone-invalid-enum-default-initialization): the caller sets each.
  info.sType = type;
  return info;
}

VKAPI_ATTR VkBool32 VKAPI_CALL complain(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                        VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                        const VkDebugUtilsMessengerCallbackDataEXT* data, void* complaints) {
  std::fprintf(stderr, "%s\n", data->pMessage);
  ++*static_cast<int*>(complaints);
  return VK_FALSE;
}

/// An engine's objects. It destroys them after kiln has gone, which the layer would report had kiln done so
/// too.
struct Engine {
  VkInstance instance = nullptr;
  VkDebugUtilsMessengerEXT messenger = nullptr;
  VkPhysicalDevice physical = nullptr;
  std::uint32_t family = 0;
  VkDevice device = nullptr;
  VkQueue queue = nullptr;
  VkBuffer buffer = nullptr;
  VkDeviceMemory memory = nullptr;
  std::span<float> values;
  VkDescriptorSetLayout set_layout = nullptr;
  VkDescriptorPool sets = nullptr;
  VkDescriptorSet set = nullptr;
  VkPipelineLayout layout = nullptr;
  VkPipeline pipeline = nullptr;
  VkCommandPool pool = nullptr;

  void make_instance(int& complaints) {
    auto report =
        zeroed<VkDebugUtilsMessengerCreateInfoEXT>(VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
    report.messageSeverity =
        VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
    report.messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT;
    report.pfnUserCallback = complain;
    report.pUserData = &complaints;
    const VkValidationFeatureEnableEXT hazards = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    const VkValidationFeaturesEXT validation = {
        VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, 1, &hazards, 0, nullptr};
    auto application = zeroed<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    application.apiVersion = VK_API_VERSION_1_2;
    const char* const layer = "VK_LAYER_KHRONOS_validation";
    const std::array extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                   VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    const VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       &validation,
                                       0,
                                       &application,
                                       1,
                                       &layer,
                                       2,
                                       extensions.data()};
    check(vkCreateInstance(&info, nullptr, &instance));
    check(reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(vkGetInstanceProcAddr(
        instance, "vkCreateDebugUtilsMessengerEXT"))(instance, &report, nullptr, &messenger));

    std::uint32_t found = 1;
    if (vkEnumeratePhysicalDevices(instance, &found, &physical) < 0 || found == 0)
      throw std::runtime_error("there is no device");
    std::array<VkQueueFamilyProperties, 16> families = {};
    found = families.size();
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &found, families.data());
    while ((families.at(family).queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++family;
  }

  kiln::Device make_device() {
    const float priority = 1;
    const VkDeviceQueueCreateInfo queues = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family, 1, &priority};
    auto info = zeroed<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queues;

    const kiln::VulkanFeatures features = kiln::vulkan_features(instance, physical);
    info.pNext = features.chain.get();
    info.enabledExtensionCount = static_cast<std::uint32_t>(features.extensions.size());
    info.ppEnabledExtensionNames = features.extensions.data();
    check(vkCreateDevice(physical, &info, nullptr, &device));
    vkGetDeviceQueue(device, family, 0, &queue);
    return kiln::adopt({instance, physical, device, &info, family, queue});
  }

  void make_buffer() {
    auto info = zeroed<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = bytes;
    info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    check(vkCreateBuffer(device, &info, nullptr, &buffer));
    VkMemoryRequirements needs = {};
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    VkPhysicalDeviceMemoryProperties kinds = {};
    vkGetPhysicalDeviceMemoryProperties(physical, &kinds);
    constexpr VkMemoryPropertyFlags shared =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    std::uint32_t type = 0;  // Vulkan promises that there is one.
    while ((needs.memoryTypeBits >> type & 1U) == 0 ||
           (kinds.memoryTypes[type].propertyFlags & shared) != shared)
      ++type;
    const VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                             type};
    check(vkAllocateMemory(device, &allocation, nullptr, &memory));
    check(vkBindBufferMemory(device, buffer, memory, 0));
    void* mapped = nullptr;
    check(vkMapMemory(device, memory, 0, bytes, 0, &mapped));
    values = {static_cast<float*>(mapped), count};
  }

  void make_pipeline() {
    const VkDescriptorSetLayoutBinding slot = {0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                               VK_SHADER_STAGE_COMPUTE_BIT, nullptr};
    const VkDescriptorSetLayoutCreateInfo slots = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                   nullptr, 0, 1, &slot};
    check(vkCreateDescriptorSetLayout(device, &slots, nullptr, &set_layout));
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
    const VkDescriptorPoolCreateInfo room = {
        VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, 1, 1, &size};
    check(vkCreateDescriptorPool(device, &room, nullptr, &sets));
    const VkDescriptorSetAllocateInfo allocation = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                                    sets, 1, &set_layout};
    check(vkAllocateDescriptorSets(device, &allocation, &set));
    const VkDescriptorBufferInfo whole = {buffer, 0, bytes};
    const VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, set,    0,      0, 1,
                                        VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,      nullptr, &whole, nullptr};
    vkUpdateDescriptorSets(device, 1, &write, 0, nullptr);

    const VkPipelineLayoutCreateInfo laid_out = {
        VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &set_layout, 0, nullptr};
    check(vkCreatePipelineLayout(device, &laid_out, nullptr, &layout));
    const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                           sizeof add_one, add_one.data()};
    VkShaderModule shader = nullptr;
    check(vkCreateShaderModule(device, &code, nullptr, &shader));
    auto info = zeroed<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  nullptr,
                  0,
                  VK_SHADER_STAGE_COMPUTE_BIT,
                  shader,
                  "main",
                  nullptr};
    info.layout = layout;
    check(vkCreateComputePipelines(device, nullptr, 1, &info, nullptr, &pipeline));
    vkDestroyShaderModule(device, shader, nullptr);
  }

  VkCommandBuffer begin() {
    const VkCommandPoolCreateInfo info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family};
    check(vkCreateCommandPool(device, &info, nullptr, &pool));
    const VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                                    pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    VkCommandBuffer commands = nullptr;
    check(vkAllocateCommandBuffers(device, &allocation, &commands));
    const auto start = zeroed<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    check(vkBeginCommandBuffer(commands, &start));
    return commands;
  }

  void add_one_to_each(VkCommandBuffer commands) const {
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, nullptr);
    vkCmdDispatch(commands, 1, 1, 1);
  }

  void submit(VkCommandBuffer commands) const {
    const VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                                     VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &to_host, 0, nullptr, 0, nullptr);
    check(vkEndCommandBuffer(commands));
    auto info = zeroed<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    info.commandBufferCount = 1;
    info.pCommandBuffers = &commands;
    check(vkQueueSubmit(queue, 1, &info, nullptr));
  }

  void destroy() const {
    vkDestroyCommandPool(device, pool, nullptr);
    vkDestroyPipeline(device, pipeline, nullptr);
    vkDestroyPipelineLayout(device, layout, nullptr);
    vkDestroyDescriptorPool(device, sets, nullptr);
    vkDestroyDescriptorSetLayout(device, set_layout, nullptr);
    vkDestroyBuffer(device, buffer, nullptr);
    vkFreeMemory(device, memory, nullptr);
    vkDestroyDevice(device, nullptr);
    reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(
        vkGetInstanceProcAddr(instance, "vkDestroyDebugUtilsMessengerEXT"))(instance, messenger, nullptr);
    vkDestroyInstance(instance, nullptr);
  }
};

/// Returns whether the results are right.
bool run(Engine& engine) {
  const kiln::Device device = engine.make_device();
  engine.make_buffer();
  engine.make_pipeline();
  std::iota(engine.values.begin(), engine.values.end(), 0.0F);

  const kiln::Tensor values = kiln::borrow(device, {engine.buffer, 0, bytes}, kiln::f32, {count});
  const kiln::Launch launch = device.compile(kiln::parse(others)).bind({{"values", values}});

  VkCommandBuffer commands = engine.begin();
  engine.add_one_to_each(commands);
  kiln::record(launch, commands);
  engine.add_one_to_each(commands);
  engine.submit(commands);
  kiln::note_submitted(launch);
  launch.wait();

  // The first dispatch leaves 1 to 64, whose sum is 2,080.
  std::printf("from %g to %g\n", engine.values.front(), engine.values.back());
  std::array<float, count> expected = {};
  std::iota(expected.rbegin(), expected.rend(), 2080.0F - count + 1);
  return std::ranges::equal(engine.values, expected);
}

}  // namespace

int main() try {
  int complaints = 0;
  Engine engine;
  engine.make_instance(complaints);
  const bool is_right = run(engine);
  engine.destroy();
  std::printf("%d validation messages\n", complaints);
  return is_right && complaints == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
