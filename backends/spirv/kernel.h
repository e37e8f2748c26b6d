#pragma once

#include "backends/spirv/builder.h"

namespace kiln::spirv {

/// Adds the entry point for one of the plan's kernels.
KernelInterface emit_kernel(Builder& builder, const ir::Plan& plan, std::size_t index);

}  // namespace kiln::spirv
