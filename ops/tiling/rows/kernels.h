#pragma once

#include <vector>

#include "ops/tiling/rows/rows.h"

namespace kiln::ops {

/// Adds the kernels that store the problem's outputs. For each of its totals it returns partial sums,
/// `[teams, length]`, which are still to be added up over the teams.
std::vector<Array> emit_row_kernels(const OpCall& call, const RowProblem& problem);

}  // namespace kiln::ops
