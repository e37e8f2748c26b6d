#include "ops/graph/costs.h"

#include <algorithm>

#include "ops/derivative.h"

namespace kiln::detail::graph {

int cost_of(const Terms& terms, std::span<const Term> formulas) {
  int cost = 0;
  for (const Term term : terms.under(formulas)) {
    const ir::Op op = terms[term].op;
    if (ops::is_long(op)) {
      cost += 150;
    } else if (ir::info(op).form == ir::Form::math) {
      cost += cost_of_math;
    } else if (!terms[term].args.empty()) {
      cost += op == ir::Op::div || op == ir::Op::sqrt ? 8 : 1;
    }
  }
  return cost;
}

std::size_t turned(Terms& terms, const Schedule& schedule, const std::vector<std::size_t>& leaves) {
  return static_cast<std::size_t>(std::ranges::count_if(leaves, [&](std::size_t number) {
    const auto& [slot, walk] = schedule.leaf(number);
    return !schedule.slots[slot].is_arange && is_turned(terms, walk) &&
           terms.estimate(terms.product(walk.shape)) > few;
  }));
}

}  // namespace kiln::detail::graph
