#pragma once

#include <unordered_map>
#include <vector>

#include "backends/cpu/divergence.h"
#include "ir/core/module.h"

namespace kiln::cpu {

/// Loads in one block that read neighbouring elements, with nothing between them that could change those.
/// Where the lanes' elements lie far apart, each lane reads its run at once and the runs are transposed.
struct Run {
  std::vector<const ir::Symbol*> lets;  ///< In the order of their elements; a power of two of them.
  std::size_t first = 0;                ///< Which of them the block reaches first.
};

/// By the `let` that is reached first. None is longer than `longest`.
std::unordered_map<const ir::Symbol*, Run> find_runs(const ir::Kernel& kernel, const Divergence& in_strip,
                                                     std::size_t longest);

}  // namespace kiln::cpu
