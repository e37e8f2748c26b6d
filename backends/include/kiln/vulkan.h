#pragma once

// Kiln on the caller's Vulkan device, buffers and command buffers. It destroys none of them.

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include <kiln/device.h>
#include <kiln/tensor.h>

// As <vulkan/vulkan_core.h> has them, so that the caller may include that, or a loader's header, in any
// order.
using VkInstance = struct VkInstance_T*;
using VkPhysicalDevice = struct VkPhysicalDevice_T*;
using VkDevice = struct VkDevice_T*;
using VkQueue = struct VkQueue_T*;
using VkBuffer = struct VkBuffer_T*;
using VkCommandBuffer = struct VkCommandBuffer_T*;
struct VkDeviceCreateInfo;
struct VkPhysicalDeviceFeatures2;

namespace kiln {

/// What to enable in a `VkDeviceCreateInfo`.
struct VulkanFeatures {
  std::vector<const char*> extensions;
  /// For `pNext`. It leads to Vulkan 1.1's and 1.2's features, and then to the extensions'. The caller may
  /// turn on more, and add structures.
  std::shared_ptr<VkPhysicalDeviceFeatures2> chain;
};

/// All that kiln can use of a device. The instance must be for Vulkan 1.2 or later.
VulkanFeatures vulkan_features(VkInstance instance, VkPhysicalDevice physical_device);

/// A queue of the caller's, and what it belongs to.
struct VulkanQueue {
  VkInstance instance = nullptr;
  VkPhysicalDevice physical_device = nullptr;
  VkDevice device = nullptr;
  /// What `device` was made from. Kiln uses only the features that it enables, and reads it only in `adopt`.
  const VkDeviceCreateInfo* create_info = nullptr;
  std::uint32_t family = 0;
  VkQueue queue = nullptr;
  /// If given, kiln holds it while it submits. It is needed where another thread may use the queue.
  std::mutex* mutex = nullptr;
  std::shared_ptr<const void> owner = {};  ///< If given, it is held as long as the device is open.
};

/// A device that works on the caller's queue, in order with the caller's own work. The handles must outlive
/// it.
Device adopt(const VulkanQueue& queue);

/// A part of a buffer of the caller's, made for storage and for transfers in both directions.
struct VulkanBuffer {
  VkBuffer buffer = nullptr;
  std::uint64_t offset = 0;  ///< In bytes.
  std::uint64_t bytes = 0;
  bool is_read_only = false;
  std::shared_ptr<const void> owner = {};  ///< If given, it is held as long as any tensor or launch on it.
};

/// As `Device::borrow`, for a device that `adopt` gave. Empty strides mean a dense tensor.
Tensor borrow(const Device& device, const VulkanBuffer& memory, DType type, Shape shape, Shape strides = {});

/// Adds one run to a command buffer of the adopted queue's family, which is recording outside a render pass.
/// Barriers order it after all earlier commands and before all later ones. It leaves other compute state
/// bound. The launch must neither end nor be rebound while the command buffer may run.
void record(const Launch& launch, VkCommandBuffer commands);

/// Says that a command buffer with this launch has been submitted to the adopted queue. As after `start`, the
/// next wait or read then waits for it, and throws its fault.
void note_submitted(const Launch& launch);

}  // namespace kiln
