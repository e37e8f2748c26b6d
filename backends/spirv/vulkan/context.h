#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "backends/spirv/vulkan/physical.h"

namespace kiln::vulkan {

/// An open device and its one queue. Any thread may use it.
class Context {
 public:
  Context(std::size_t index, const std::function<void(Abilities&)>& restrict);

  const Api& api() const { return instance_.api(); }
  VkDevice device() const { return device_; }
  const Abilities& abilities() const { return physical_.abilities; }
  std::uint32_t queue_family() const { return physical_.queue_family; }
  const VkPhysicalDeviceMemoryProperties& memory() const { return memory_; }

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
  void submit(VkCommandBuffer commands);
  /// Waits for all that is queued, then runs `action`, during which nothing is submitted.
  void when_idle(const std::function<void()>& action);
  /// Waits, for a destructor. A device that is lost runs nothing, so it counts as idle.
  void drain() noexcept;

 private:
  Instance instance_;
  Physical physical_;
  VkPhysicalDeviceMemoryProperties memory_ = {};
  VkDevice device_ = VK_NULL_HANDLE;
  Cleanup cleanup_;

  std::mutex queue_mutex_;
  VkQueue queue_ = VK_NULL_HANDLE;
  bool busy_ = false;
};

using ContextRef = std::shared_ptr<Context>;

}  // namespace kiln::vulkan
