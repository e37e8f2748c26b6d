#pragma once

// The definitions. Each takes f32 or f64, and uses no type wider than its operand. A NaN operand may turn
// the integers on the way into anything, but always reaches the result through a float operation.

#include "ir/emitter.h"
#include "ir/math/floats.h"

namespace kiln::ir::math {

Expr exp(const Expr& x);
Expr exp2(const Expr& x);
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
