#pragma once

// One entry point of a module, as a module of its own.
//
// Vulkan's validation holds the shared memory of all a module's entry points together against the device's
// limit, and a driver reads the whole module again for each pipeline.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "backends/spirv/toolchain.h"

namespace kiln::spirv {

/// Pairs of a first word and a number of words. Laid end to end, those stretches of a module are another.
using Excerpt = std::vector<std::uint32_t>;

/// By entry point. The module must be valid, and have no function but its entry points.
std::map<std::string, Excerpt> excerpts_of(Words module);

std::vector<std::uint32_t> copy_excerpt(Words module, const Excerpt& excerpt);

}  // namespace kiln::spirv
