#pragma once

// What fusion takes a formula to cost, and the most that it puts in one kernel.

#include "ops/graph/fusion_plan.h"

namespace kiln::detail::graph {

// A kernel may have as few as 32 buffers on Vulkan. Costs are roughly instructions.
inline constexpr std::size_t max_leaves = 12;
inline constexpr std::size_t max_leaves_in_operand = 6;
inline constexpr std::size_t max_buffers = 16;
inline constexpr int max_cost = 600;
/// An op may hold dozens of elements in registers, and has a copy of this code for each.
inline constexpr int max_cost_in_op = 120;
/// For a value that would be computed again for each time that it is read.
inline constexpr int max_cost_to_repeat = 6;
/// About that of a pass through memory, too.
inline constexpr int cost_of_math = 20;
/// Up to this many elements, one more kernel costs more than a slow loop.
inline constexpr double few = 4096;
/// An op that makes one element of fewer than this many spends much of its time on each store.
inline constexpr double long_row = 256;

int cost_of(const ExprPool& pool, std::span<const ExprId> formulas);

/// How many of the leaves are large transposed matrices.
std::size_t count_transposed(ExprPool& pool, const FusionPlan& plan, const std::vector<std::size_t>& leaves);

}  // namespace kiln::detail::graph
