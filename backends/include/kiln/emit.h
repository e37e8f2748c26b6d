#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/program.h>

namespace kiln {

/// One validated and optimised SPIR-V module for Vulkan, with an entry point for each kernel.
std::vector<std::uint32_t> to_spirv(const Program& program, const CompileOptions& options = {});

/// One PTX module, with an entry for each kernel. It needs no libdevice.
std::string to_ptx(const Program& program, const CompileOptions& options = {});

}  // namespace kiln
