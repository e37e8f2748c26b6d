// <kiln/vulkan.h>: checking what the caller hands over.

#include <algorithm>
#include <span>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/vulkan.h>

#include "backends/spirv/vulkan/driver.h"
#include "backends/spirv/vulkan/job.h"
#include "backends/spirv/vulkan/memory.h"

namespace kiln {

namespace {

using namespace vulkan;

void expect(bool holds, const std::string& problem, const char* fix) {
  if (!holds) throw Error(ErrorCode::invalid_argument, problem, fix);
}

void expect_given(const void* handle, std::string_view name) {
  expect(handle != nullptr, fmt::format("Vulkan's `{}` is null", name), "give the one that the host made.");
}

std::shared_ptr<const Instance> checked_instance(VkInstance handle, VkPhysicalDevice device) {
  expect_given(handle, "instance");
  auto instance = std::make_shared<const Instance>(handle);
  const Api& api = instance->api();
  expect(std::ranges::count(enumerate<VkPhysicalDevice>(api.vkEnumeratePhysicalDevices, handle), device) > 0,
         "the physical device is not one of this Vulkan instance",
         "give one that vkEnumeratePhysicalDevices lists.");
  VkPhysicalDeviceProperties properties = {};
  api.vkGetPhysicalDeviceProperties(device, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_2)
    throw_unavailable(fmt::format("{} does not support Vulkan 1.2", properties.deviceName));
  return instance;
}

void check_family(const Api& api, const VulkanQueue& host) {
  const auto families =
      enumerate<VkQueueFamilyProperties>(api.vkGetPhysicalDeviceQueueFamilyProperties, host.physical_device);
  const std::span made(host.create_info->pQueueCreateInfos, host.create_info->queueCreateInfoCount);
  expect(std::ranges::count(made, host.family, &VkDeviceQueueCreateInfo::queueFamilyIndex) > 0 &&
             host.family < families.size() && (families[host.family].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0,
         fmt::format("the Vulkan device has no compute queue of family {}", host.family),
         "give a queue whose family has VK_QUEUE_COMPUTE_BIT, and that family's index.");
}

/// One chain for both of the ways to enable core features.
VkPhysicalDeviceFeatures2 enabled_by(const VkDeviceCreateInfo& info) {
  auto chain = zeroed<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  chain.pNext = const_cast<void*>(info.pNext);
  if (info.pEnabledFeatures != nullptr) chain.features = *info.pEnabledFeatures;
  return chain;
}

constexpr const char* adopt_first = "use a device that `kiln::adopt` made from your VkDevice.";

Job& adopted_job(const Launch& launch) {
  auto* const job = dynamic_cast<Job*>(&detail::job_of(launch));
  expect(job != nullptr && job->context().is_adopted(), "this launch is not on an adopted Vulkan device",
         adopt_first);
  return *job;
}

}  // namespace

VulkanFeatures vulkan_features(VkInstance instance, VkPhysicalDevice physical_device) {
  const std::shared_ptr<const Instance> own = checked_instance(instance, physical_device);
  Extensions extensions = usable_extensions(own->api(), physical_device);
  std::erase(extensions, std::string_view(statistics_extension));
  const auto chain = std::make_shared<FeatureChain>(extensions);
  chain->enable(offered_features(own->api(), physical_device, extensions));
  return {std::move(extensions), {chain, chain->head()}};
}

Device adopt(const VulkanQueue& queue) {
  std::shared_ptr<const Instance> instance = checked_instance(queue.instance, queue.physical_device);
  expect_given(queue.device, "device");
  expect_given(queue.create_info, "create_info");
  expect_given(queue.queue, "queue");
  check_family(instance->api(), queue);
  const VkPhysicalDeviceFeatures2 enabled = enabled_by(*queue.create_info);
  expect(has_timeline_semaphores(enabled), "the Vulkan device was made without the feature timelineSemaphore",
         "enable it, or all that `kiln::vulkan_features` gives.");
  Physical physical = describe(instance->api(), queue.physical_device, queue.family, features_in(enabled));
  return detail::make_device(
      make_driver(std::make_shared<Context>(std::move(instance), std::move(physical), queue)));
}

Tensor borrow(const Device& device, const VulkanBuffer& memory, DType type, Shape shape, Shape strides) {
  detail::Driver& driver = detail::driver_of(device);
  const ContextRef context = context_of(driver);
  expect(context && context->is_adopted(), "only an adopted Vulkan device can borrow a VkBuffer",
         adopt_first);
  expect_given(memory.buffer, "buffer");
  // Vulkan does not tell a buffer's size, but this is never less.
  VkMemoryRequirements needs = {};
  context->api().vkGetBufferMemoryRequirements(context->device(), memory.buffer, &needs);
  expect(memory.offset <= needs.size && memory.bytes <= needs.size - memory.offset,
         fmt::format("{} bytes from byte {} are past the end of the VkBuffer", memory.bytes, memory.offset),
         "give a part that lies within it, and not VK_WHOLE_SIZE.");
  return detail::make_tensor(vulkan::borrow(context, driver.shared_from_this(), memory), type,
                             std::move(shape), std::move(strides), 0);
}

void record(const Launch& launch, VkCommandBuffer commands) {
  expect_given(commands, "commands");
  adopted_job(launch).record_into(commands);
}

void note_submitted(const Launch& launch) {
  adopted_job(launch);
  detail::note_started(launch);
}

}  // namespace kiln
