#pragma once

// Which part of a row's formula each pass computes, and what a later pass takes over from an earlier one.

#include <vector>

#include "ops/tiling/rows/rows.h"

namespace kiln::ops {

struct RowPasses {
  using Nodes = std::vector<const Line::Node*>;

  explicit RowPasses(const RowProblem& problem);

  /// What the passes would compute or load more than once, the costly values first.
  Nodes repeated(bool with_inputs) const;

  std::vector<Nodes> reductions;  ///< By pass.
  Nodes stored;                   ///< What a last pass stores or totals. If nothing, there is no such pass.
  const RowProblem& problem;
};

}  // namespace kiln::ops
