#include "backends/spirv/vulkan/context.h"

namespace kiln::vulkan {

Context::Context(std::size_t index, const std::function<void(Capabilities&)>& restrict, bool only_compiles)
    : instance_(Instance::shared()) {
  const std::vector<Physical> devices = usable_devices(*instance_);
  if (index >= devices.size()) throw_unavailable("the Vulkan device has gone");
  physical_ = devices[index];
  if (restrict) restrict(physical_.capabilities);
  device_ = create_device(api(), physical_);
  cleanup_.add([this] { api().vkDestroyDevice(device_, nullptr); });
  make_allocator();
  if (only_compiles) return;
  api().vkGetDeviceQueue(device_, physical_.queue_family, 0, &queue_);
  make_timeline();
}

Context::Context(std::shared_ptr<const Instance> instance, Physical physical, const VulkanQueue& host)
    : is_adopted_(true),
      owner_(host.owner),
      instance_(std::move(instance)),
      physical_(std::move(physical)),
      device_(host.device),
      queue_(host.queue) {
  if (host.mutex != nullptr) queue_mutex_ = host.mutex;
  make_allocator();
  make_timeline();
}

void Context::make_allocator() {
  allocator_ = std::make_unique<Allocator>(api(), physical_, device_);
  cleanup_.add([this] { allocator_->free_all(); });
}

void Context::make_timeline() {
  const VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                          VK_SEMAPHORE_TYPE_TIMELINE, 0};
  const VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
  timeline_ = create(api().vkCreateSemaphore, info, api().vkDestroySemaphore, cleanup_, "open the device");
}

const Api& Context::api() const {
  if (!origin_.is_inherited()) return instance_->api();
  throw Error(ErrorCode::unavailable,
              "this Vulkan device was opened before the process forked, and works only in the parent",
              "open it after the `fork`, or start the child afresh, as Python's `spawn` does.");
}

VkResult Context::note(VkResult result) {
  if (result == VK_ERROR_DEVICE_LOST) is_lost_ = true;
  return is_lost_ ? VK_ERROR_DEVICE_LOST : result;
}

Ticket Context::submit(std::span<const VkCommandBuffer> commands) {
  const Api& functions = api();  // Ahead of the lock, which a `fork` may have left held.
  const std::scoped_lock lock(*queue_mutex_);
  const Ticket ticket = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo values = {
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 0, nullptr, 1, &ticket};
  auto info = zeroed<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.pNext = &values;
  info.commandBufferCount = static_cast<std::uint32_t>(commands.size());
  info.pCommandBuffers = commands.data();
  info.signalSemaphoreCount = 1;
  info.pSignalSemaphores = &timeline_;
  const VkResult result =
      is_lost_ ? VK_ERROR_DEVICE_LOST : functions.vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE);
  if (result != VK_SUCCESS) check(note(result), "queue work");
  return submitted_ = ticket;
}

VkResult Context::reach(Ticket ticket) {
  const VkSemaphoreWaitInfo info = {
      VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &timeline_, &ticket};
  return note(api().vkWaitSemaphores(device_, &info, ~std::uint64_t{0}));
}

void Context::wait(Ticket ticket) { check(reach(ticket), "finish its work"); }

void Context::outlast(Ticket ticket) noexcept { reach(ticket); }

}  // namespace kiln::vulkan
