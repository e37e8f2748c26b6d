#pragma once

// The definitions. Each takes f32 or f64, and uses no type wider than its operand. A NaN operand may turn
// the integers on the way into anything, but always reaches the result through a float operation.

#include "ir/core/emitter.h"
#include "ir/math/floats.h"

namespace kiln::ir::math {

/// `exp` or `exp2` before its last step, which some processors have one instruction for. The result is 0
/// where it `underflows`, and otherwise `value * 2^exponent`, rounded once.
struct Unscaled {
  Expr value;
  Rounded exponent;
  Expr underflows;
};
Unscaled unscaled_exp(const Expr& x);
Unscaled unscaled_exp2(const Expr& x);
Expr scaled(const Unscaled& parts);

inline Expr exp(const Expr& x) { return scaled(unscaled_exp(x)); }
inline Expr exp2(const Expr& x) { return scaled(unscaled_exp2(x)); }
Expr expm1(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);

Expr log(const Expr& x);
Expr log2(const Expr& x);
Expr log1p(const Expr& x);

Expr sin(Emitter& out, const Expr& x);
Expr cos(Emitter& out, const Expr& x);

Expr pow(const Expr& x, const Expr& y);

/// The two halves of pow. Between them they lose so little that a power which the type can hold is exact.
Pair precise_log(const Expr& x);
Expr precise_exp(const Pair& x);

}  // namespace kiln::ir::math
