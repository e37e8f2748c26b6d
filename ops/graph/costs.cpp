#include "ops/graph/costs.h"

#include <algorithm>

#include "ops/core/derivative.h"

namespace kiln::detail::graph {

int cost_of(const ExprPool& pool, std::span<const ExprId> formulas) {
  int cost = 0;
  for (const ExprId term : pool.under(formulas)) {
    const ir::Op op = pool[term].op;
    if (ops::is_long(op)) {
      cost += 150;
    } else if (ir::info(op).form == ir::Form::math) {
      cost += cost_of_math;
    } else if (!pool[term].args.empty()) {
      cost += op == ir::Op::div || op == ir::Op::sqrt ? 8 : 1;
    }
  }
  return cost;
}

std::size_t count_transposed(ExprPool& pool, const FusionPlan& plan, const std::vector<std::size_t>& leaves) {
  return static_cast<std::size_t>(std::ranges::count_if(leaves, [&](std::size_t number) {
    const auto& [slot, walk] = plan.leaf(number);
    return !plan.slots[slot].is_arange && is_transposed(pool, walk) &&
           pool.estimate(pool.product(walk.shape)) > few;
  }));
}

}  // namespace kiln::detail::graph
