#pragma once

#include "backends/ptx/launch.h"
#include "backends/ptx/nvvm_builder.h"

namespace kiln::ptx {

/// Emits one kernel of a lowered program as an entry, with the arguments that launch.h describes.
void emit_entry(NvvmBuilder& out, const ir::Plan& plan, std::size_t kernel_index, const Launch& launch);

}  // namespace kiln::ptx
