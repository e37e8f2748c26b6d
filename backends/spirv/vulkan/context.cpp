#include "backends/spirv/vulkan/context.h"

namespace kiln::vulkan {

Context::Context(std::size_t index, const std::function<void(Abilities&)>& restrict) {
  const std::vector<Physical> devices = usable_devices(instance_);
  if (index >= devices.size()) throw_unavailable("the Vulkan device has gone");
  physical_ = devices[index];
  if (restrict) restrict(physical_.abilities);
  api().vkGetPhysicalDeviceMemoryProperties(physical_.handle, &memory_);
  device_ = create_device(api(), physical_);
  cleanup_.add([this] { api().vkDestroyDevice(device_, nullptr); });
  api().vkGetDeviceQueue(device_, physical_.queue_family, 0, &queue_);
}

void Context::submit(VkCommandBuffer commands) {
  auto info = zeroed<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.commandBufferCount = 1;
  info.pCommandBuffers = &commands;
  const std::scoped_lock lock(queue_mutex_);
  busy_ = true;
  check(api().vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "queue work");
}

void Context::when_idle(const std::function<void()>& action) {
  const std::scoped_lock lock(queue_mutex_);
  if (busy_) check(api().vkQueueWaitIdle(queue_), "finish its work");
  busy_ = false;
  action();
}

void Context::drain() noexcept {
  const std::scoped_lock lock(queue_mutex_);
  if (busy_) busy_ = api().vkQueueWaitIdle(queue_) != VK_SUCCESS;
}

}  // namespace kiln::vulkan
