#include "ops/core/derivative.h"

#include <algorithm>
#include <numbers>
#include <optional>
#include <unordered_map>

#include "ir/builder/reflection.h"
#include "ir/support/messages.h"

namespace kiln::ops {

namespace {

using ir::Op;

/// The change in `y = op(x...)` that a change `d` in its operand number `i` makes, or nothing if it makes
/// none.
std::optional<Expr> change(Op op, const Expr& y, const std::vector<Expr>& x, std::size_t i, const Expr& d) {
  switch (op) {
    case Op::cast: return cast(y.type(), d);
    case Op::select: return i == 1 ? select(x[0], d, 0) : select(x[0], 0, d);
    case Op::neg: return -d;
    case Op::add: return d;
    case Op::sub: return i == 0 ? d : -d;
    case Op::mul: return d * x[1 - i];
    case Op::div: return i == 0 ? d / x[1] : -d * (y / x[1]);
    case Op::fma: return i == 2 ? d : d * x[1 - i];
    case Op::abs: return select(x[0] > 0, d, select(x[0] < 0, -d, 0));
    // A tie shares the gradient, and a NaN passes all of it to both.
    case Op::min: return select(x[i] > x[1 - i], 0, select(x[0] == x[1], d * 0.5, d));
    case Op::max: return select(x[i] < x[1 - i], 0, select(x[0] == x[1], d * 0.5, d));
    case Op::clamp:
      if (i == 0) return select(x[0] >= x[1] && x[0] <= x[2], d, 0);
      return select(i == 1 ? x[0] < x[1] && x[1] < x[2] : x[0] > x[2] || x[2] < x[1], d, 0);
    case Op::sqrt: return d / (2 * y);
    case Op::rsqrt: return -0.5 * d * (y * y * y);
    case Op::exp: return d * y;
    case Op::exp2: return d * y * std::numbers::ln2;
    case Op::expm1: return d * exp(x[0]);
    case Op::log: return d / x[0];
    case Op::log2: return d / (x[0] * std::numbers::ln2);
    case Op::log1p: return d / (x[0] + 1);
    case Op::sin: return d * cos(x[0]);
    case Op::cos: return d * -sin(x[0]);
    case Op::tanh: return d * (1 - y * y);
    case Op::erf: return d * (2 * std::numbers::inv_sqrtpi * exp(-(x[0] * x[0])));
    case Op::pow:
      if (i == 0) return select(x[1] == 0, 0, d * (x[1] * pow(x[0], x[1] - 1)));
      return d * select(x[0] == 0 && x[1] >= 0, 0, y * log(x[0]));
    case Op::bitcast:
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round: return std::nullopt;
    default: ir::bug("`" + std::string(ir::info(op).name) + "` has no rule for its derivative");
  }
}

}  // namespace

// Changes are carried forward from the operand, so that a `select` chooses between them as between values.
Expr derivative(const Expr& result, const Expr& operand, const Expr& scale) {
  const ir::Expr& root = detail::node_of(result);
  const auto handle = [&](const ir::Expr& node) { return detail::part_of(result, node); };
  std::unordered_map<const ir::Node*, Expr> changes = {{detail::node_of(operand).get(), scale}};
  for (const ir::Expr& node : ir::post_order(root)) {
    if (!is_float(node->type)) continue;
    std::vector<Expr> operands;
    for (const ir::Expr& arg : node->args) operands.push_back(handle(arg));
    std::optional<Expr> total;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const auto found = changes.find(node->args[i].get());
      if (found == changes.end()) continue;
      const std::optional<Expr> part = change(node->op, handle(node), operands, i, found->second);
      if (part) total = total ? *total + *part : *part;
    }
    if (total) changes.emplace(node.get(), *total);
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
