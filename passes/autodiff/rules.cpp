#include "passes/autodiff/rules.h"

#include <numbers>

#include "ir/core/operators.h"
#include "ir/support/messages.h"

namespace kiln::autodiff {

using namespace ir;

bool passes_gradient(Op op, std::size_t i) {
  if (op == Op::select) return i != 0;
  if (op == Op::with_gradient) return i == 1;
  return op != Op::detach && op != Op::bitcast && (op < Op::floor || op > Op::round);
}

Expr scaled_derivative(const Expr& operation, const Expr& y, std::size_t i, const Expr& d) {
  if (!passes_gradient(operation->op, i)) return {};
  const std::vector<Expr>& x = operation->args;
  switch (operation->op) {
    case Op::cast:
    case Op::with_gradient:
    case Op::add: return d;
    case Op::select: return i == 1 ? select(x[0], d, 0) : select(x[0], 0, d);
    case Op::neg: return -d;
    case Op::sub: return i == 0 ? d : -d;
    case Op::mul: return d * x[1 - i];
    case Op::div: return i == 0 ? d / x[1] : -d * (y / x[1]);
    case Op::fma: return i == 2 ? d : d * x[1 - i];
    case Op::abs: return select(x[0] > 0, d, select(x[0] < 0, -d, 0));
    // A tie shares the gradient, and a NaN passes all of it to both.
    case Op::min: return select(x[i] > x[1 - i], 0, select(eq(x[0], x[1]), d * 0.5, d));
    case Op::max: return select(x[i] < x[1 - i], 0, select(eq(x[0], x[1]), d * 0.5, d));
    case Op::clamp:
      if (i == 0) return select((x[0] >= x[1]) & (x[0] <= x[2]), d, 0);
      return select(i == 1 ? (x[0] < x[1]) & (x[1] < x[2]) : (x[0] > x[2]) | (x[2] < x[1]), d, 0);
    case Op::sqrt: return d / (2 * y);
    case Op::rsqrt: return -0.5 * d * (y * y * y);
    case Op::exp: return d * y;
    case Op::exp2: return d * y * std::numbers::ln2;
    case Op::expm1: return d * call(Op::exp, {x[0]});
    case Op::log: return d / x[0];
    case Op::log2: return d / (x[0] * std::numbers::ln2);
    case Op::log1p: return d / (x[0] + 1);
    case Op::sin: return d * call(Op::cos, {x[0]});
    case Op::cos: return d * -call(Op::sin, {x[0]});
    case Op::tanh: return d * (1 - y * y);
    case Op::erf: return d * (2 * std::numbers::inv_sqrtpi * call(Op::exp, {-(x[0] * x[0])}));
    case Op::pow:
      if (i == 0) return select(eq(x[1], 0), 0, d * (x[1] * call(Op::pow, {x[0], x[1] - 1})));
      return d * select(eq(x[0], 0) & (x[1] >= 0), 0, y * call(Op::log, {x[0]}));
    default: bug("`" + std::string(info(operation->op).name) + "` has no rule for its derivative");
  }
}

}  // namespace kiln::autodiff
