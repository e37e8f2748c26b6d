#pragma once

// Choosing a physical device, and asking what it can do.

#include <cstdint>
#include <set>
#include <vector>

#include "backends/spirv/vulkan/api.h"
#include "backends/spirv/vulkan/capabilities.h"
#include "backends/spirv/vulkan/features.h"

namespace kiln::vulkan {

struct Physical {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  std::uint32_t queue_family = 0;
  Capabilities capabilities;
  Extensions extensions = {};  ///< To enable.
};

/// What a device can do with just these features.
Physical describe(const Api& api, VkPhysicalDevice device, std::uint32_t queue_family,
                  const std::set<spirv::Feature>& features);

/// Discrete GPUs first, then integrated ones, then the rest. Throws `unavailable` if there is none.
std::vector<Physical> usable_devices(const Instance& instance);

/// A logical device with one queue, and all of `physical`'s features turned on.
VkDevice create_device(const Api& api, const Physical& physical);

}  // namespace kiln::vulkan
