#include "ir/math/functions.h"

namespace kiln::ir::math {

namespace {

/// True for the infinities too.
Expr is_whole(const Expr& x) { return eq(apply(Op::floor, {x}), x); }

}  // namespace

// The zeros and infinities of either operand come out right by way of the logarithm's own special cases.
Expr pow(const Expr& x, const Expr& y) {
  const Expr base = abs(x);
  const Expr magnitude = select(eq(y, 0) | eq(base, 1), 1, precise_exp(multiply(precise_log(base), y)));
  const Expr whole = is_whole(y);
  const Expr odd = whole & logical_not(is_whole(y * 0.5));
  const Expr undefined = (x < 0) & (base < infinity) & logical_not(whole);
  return select(undefined, not_a_number, select(odd, flip_sign(magnitude, sign_bit(x)), magnitude));
}

}  // namespace kiln::ir::math
