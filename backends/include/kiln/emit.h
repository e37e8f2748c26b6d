#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/program.h>

namespace kiln {

/// One validated and optimised SPIR-V module for Vulkan. Kernels with the same code share an entry point.
std::vector<std::uint32_t> to_spirv(const Program& program, const CompileOptions& options = {});

/// One PTX module, likewise, which needs no libdevice. For the steps that launch either, export the program.
std::string to_ptx(const Program& program, const CompileOptions& options = {});

}  // namespace kiln
