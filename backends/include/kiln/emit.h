#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/program.h>

namespace kiln {

/// One validated and optimised SPIR-V module for Vulkan. Kernels with the same code share an entry point.
std::vector<std::uint32_t> to_spirv(const Program& program, const CompileOptions& options = {});

/// One PTX module, likewise, which needs no libdevice. For the steps that launch either, export the program.
std::string to_ptx(const Program& program, const CompileOptions& options = {});

/// What `ir-dump --emit FORMAT --target TARGET` gives, such as "glsl", "report" or "dot". Where several back
/// ends make the format, no target means the CPU.
std::string dump(const Program& program, std::string_view format, std::string_view target = {},
                 const CompileOptions& options = {});

}  // namespace kiln
