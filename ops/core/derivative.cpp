#include "ops/core/derivative.h"

#include <algorithm>
#include <unordered_map>

#include "ir/builder/reflection.h"
#include "passes/autodiff/rules.h"

namespace kiln::ops {

// Changes are carried forward from the operand, so that a `select` chooses between them as between values.
Expr derivative(const Expr& result, const Expr& operand, const Expr& scale) {
  const ir::Expr& root = detail::node_of(result);
  const std::vector<ir::Expr> nodes = ir::post_order(root);
  detail::Handles handles;
  for (const ir::Expr& node : nodes) handles.emplace(node.get(), detail::part_of(result, node));
  std::unordered_map<const ir::Node*, Expr> changes = {{detail::node_of(operand).get(), scale}};
  for (const ir::Expr& node : nodes) {
    for (std::size_t i = 0; i < node->args.size() && is_float(node->type); ++i) {
      if (!changes.contains(node->args[i].get())) continue;
      const Expr change = changes.at(node->args[i].get());
      handles.emplace(detail::node_of(change).get(), change);
      const ir::Expr rule = autodiff::scaled_derivative(node, node, i, detail::node_of(change));
      if (!rule) continue;
      const Expr part = cast(node->type, detail::rebuild(rule, handles));
      if (const auto [total, is_new] = changes.try_emplace(node.get(), part); !is_new)
        total->second = total->second + part;
    }
  }
  const auto found = changes.find(root.get());
  return found != changes.end() ? found->second : cast(result.type(), 0);
}

bool depends_on(const Expr& result, const Expr& operand) {
  const std::vector<ir::Expr> nodes = ir::post_order(detail::node_of(result));
  return std::ranges::count(nodes, detail::node_of(operand).get(), &ir::Expr::get) > 0;
}

bool is_long(const Expr& result) {
  return std::ranges::any_of(ir::post_order(detail::node_of(result)),
                             [](const ir::Expr& node) { return is_long(node->op); });
}

}  // namespace kiln::ops
