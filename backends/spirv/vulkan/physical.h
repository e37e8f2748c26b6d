#pragma once

// Choosing a physical device, and asking what it can do.

#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/spirv/vulkan/api.h"
#include "backends/spirv/vulkan/capabilities.h"

namespace kiln::vulkan {

struct Physical {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  std::uint32_t queue_family = 0;
  Capabilities capabilities;
  std::vector<const char*> extensions;  ///< To enable.
};

/// Discrete GPUs first, then integrated ones, then the rest. Throws `unavailable` if there is none.
std::vector<Physical> usable_devices(const Instance& instance);

/// A logical device with one queue, and all of `physical`'s features turned on.
VkDevice create_device(const Api& api, const Physical& physical);

/// As the Vulkan specification spells it.
std::string_view name_of(spirv::Feature feature);

}  // namespace kiln::vulkan
