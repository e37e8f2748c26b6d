#pragma once

// SPIRV-Tools.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace kiln::spirv {

using Words = std::span<const std::uint32_t>;

/// Throws an `internal` Error unless the module is valid for Vulkan.
void validate(Words module);

/// Needs a valid module. Keeps every result: no pass that it runs rewrites arithmetic.
std::vector<std::uint32_t> optimize(Words module, bool keeps_variables);

std::string disassemble(Words module);

}  // namespace kiln::spirv
