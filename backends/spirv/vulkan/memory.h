#pragma once

#include "backends/spirv/vulkan/buffer.h"
#include "ir/runtime/driver.h"

namespace kiln::vulkan {

/// Zeroed device memory, which keeps `owner` open.
std::shared_ptr<detail::Memory> allocate(const ContextRef& context, std::shared_ptr<detail::Driver> owner,
                                         std::size_t bytes);

std::shared_ptr<detail::Memory> borrow(const ContextRef& context, std::shared_ptr<detail::Driver> owner,
                                       const VulkanBuffer& memory);

/// Needs a region of memory that one of those gave.
Range range_of(const detail::Region& region);

}  // namespace kiln::vulkan
