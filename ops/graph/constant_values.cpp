#include "ops/graph/constant_values.h"

#include <algorithm>
#include <set>

#include "ops/graph/costs.h"

namespace kiln::detail::graph {

std::vector<bool> find_constant_nodes(const Recording& recording) {
  std::vector<bool> is_constant(recording.nodes.size());
  if (std::ranges::none_of(recording.nodes, &Node::is_weight)) return is_constant;
  const ExprPool& pool = recording.pool;
  std::set<ExprId> sizes;
  for (const Node& node : recording.nodes) {
    if (!node.is_weight) continue;
    for (const ExprId term : pool.under(node.type.shape)) sizes.insert(term);
  }
  const auto has_steady_shape = [&](NodeId id) {
    return std::ranges::all_of(pool.under(recording.type(id).shape),
                               [&](ExprId term) { return pool[term].name.empty() || sizes.contains(term); });
  };
  const auto is_constant_operand = [&](const auto& operand) -> bool { return is_constant[operand.second]; };
  for (NodeId id = 0; id < is_constant.size(); ++id) {
    const Node& node = recording.nodes[id];
    if (node.kind == Node::Kind::input) {
      is_constant[id] = node.is_weight;
    } else if (node.kind == Node::Kind::result && node.call) {
      is_constant[id] = std::ranges::all_of(recording.calls[*node.call].inputs, is_constant_operand);
    } else {
      is_constant[id] = has_steady_shape(id) && std::ranges::all_of(node.operands, is_constant_operand);
    }
  }
  return is_constant;
}

bool is_worth_keeping(ExprPool& pool, const FusionPlan& plan, ExprId formula, double elements) {
  constexpr double small = 1 << 20;  // Bytes.
  if (pool[formula].args.empty()) return false;
  double read = 0;
  for (const std::size_t leaf : plan.leaves(pool, {&formula, 1})) {
    const Slot& slot = plan.slots[plan.leaf(leaf).slot];
    if (slot.is_arange) continue;
    read += std::min(elements, pool.estimate(pool.product(slot.type.shape))) *
            static_cast<double>(size_of(slot.type.dtype));
  }
  const double kept = elements * static_cast<double>(size_of(pool[formula].type));
  return kept <= (cost_of(pool, {&formula, 1}) < cost_of_math ? read : std::max(4 * read, small));
}

}  // namespace kiln::detail::graph
