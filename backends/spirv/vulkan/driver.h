#pragma once

#include "backends/spirv/vulkan/context.h"
#include "ir/runtime/driver.h"

namespace kiln::vulkan {

std::shared_ptr<detail::Driver> make_driver(ContextRef context);
/// Null for another back end's.
ContextRef context_of(const detail::Driver& driver);

}  // namespace kiln::vulkan
