#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include <kiln/vulkan.h>

#include "backends/spirv/vulkan/allocator.h"

namespace kiln::vulkan {

/// A submission's place in its queue, counted from 1.
using Ticket = std::uint64_t;

/// An open device and its one queue. Any thread may use it.
class Context {
 public:
  /// One that `only_compiles` can run nothing, and so opens on a driver that stands in for an absent card.
  Context(std::size_t index, const std::function<void(Capabilities&)>& restrict, bool only_compiles = false);
  /// On the caller's device and queue.
  Context(std::shared_ptr<const Instance> instance, Physical physical, const VulkanQueue& host);

  /// Whether the queue also takes work that is not kiln's.
  bool is_adopted() const { return is_adopted_; }

  /// Throws if the device was opened before a `fork`.
  const Api& api() const;
  VkDevice device() const { return device_; }
  const Capabilities& capabilities() const { return physical_.capabilities; }
  std::uint32_t queue_family() const { return physical_.queue_family; }
  Allocator& allocator() const { return *allocator_; }

  /// Makes an object with a `vkCreate` function, and leaves it to `owner` to destroy.
  template <class Handle, class Info>
  Handle create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                const Info& info, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*),
                Cleanup& owner, std::string_view doing) const {
    Handle handle = VK_NULL_HANDLE;
    check(make(device_, &info, nullptr, &handle), doing);
    owner.add([destroy, device = device_, handle] { destroy(device, handle, nullptr); });
    return handle;
  }

  /// Queues the commands behind all earlier ones.
  Ticket submit(std::span<const VkCommandBuffer> commands);
  /// One that follows all that has been submitted to the queue so far, by anyone.
  Ticket latest() { return is_adopted_ ? submit({}) : submitted_.load(); }
  /// Waits for a submission, and so for all before it, while other threads go on submitting. Once the device
  /// is lost it always throws, since the memory's contents are then undefined.
  void wait(Ticket ticket);
  /// Waits, for a destructor. A device that is lost runs nothing, so its work counts as over.
  void outlast(Ticket ticket) noexcept;

 private:
  void make_allocator();
  void make_timeline();
  /// Remembers a loss of the device.
  VkResult note(VkResult result);
  VkResult reach(Ticket ticket);

  Origin origin_;
  bool is_adopted_ = false;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<const Instance> instance_;
  Physical physical_;
  VkDevice device_ = VK_NULL_HANDLE;
  std::unique_ptr<Allocator> allocator_;
  Cleanup cleanup_;

  std::mutex own_mutex_;
  std::mutex* queue_mutex_ = &own_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkSemaphore timeline_ = VK_NULL_HANDLE;  ///< Its value is the ticket of the last submission to finish.
  std::atomic<Ticket> submitted_ = 0;
  std::atomic<bool> is_lost_ = false;
};

using ContextRef = std::shared_ptr<Context>;

}  // namespace kiln::vulkan
