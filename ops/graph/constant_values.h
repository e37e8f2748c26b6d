#pragma once

// Which of a graph's values are the same in every launch, and which of those to compute only once.

#include <vector>

#include "ops/graph/fusion_plan.h"

namespace kiln::detail::graph {

/// By node, whether it follows from weights and numbers alone, with no size but theirs. In a graph without
/// weights none does, since nothing runs once there.
std::vector<bool> find_constant_nodes(const Recording& recording);

/// Whether a constant formula of so many elements is better loaded than computed in each launch. A cheap one
/// is not if it would take more memory than what it reads, as a widening or an outer product does.
bool is_worth_keeping(ExprPool& pool, const FusionPlan& plan, ExprId formula, double elements);

}  // namespace kiln::detail::graph
