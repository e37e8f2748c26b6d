#pragma once

#include "backends/spirv/vulkan/abilities.h"

namespace kiln::vulkan {

using Compiler =
    std::function<spirv::Shader(const ir::Module&, const CompileOptions&, const spirv::Profile&)>;

/// A device that gets its code from `compiler`. A program that opens devices only so needs no LLVM.
std::shared_ptr<detail::Driver> open_driver(const std::function<void(Abilities&)>& restrict,
                                            std::size_t index, Compiler compiler);

}  // namespace kiln::vulkan
