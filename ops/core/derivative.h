#pragma once

#include <kiln/expr.h>

#include "ir/core/op.h"

namespace kiln::ops {

/// `scale` times the derivative of `result` with respect to `operand`, one of the values that it was made
/// from. Ties, kinks and NaN follow PyTorch, but the arm of a `select` that is not taken never leaks a NaN.
Expr derivative(const Expr& result, const Expr& operand, const Expr& scale);

/// Whether `result` was made from `operand`.
bool depends_on(const Expr& result, const Expr& operand);

/// Whether it is a sine or a cosine, whose reduction of large angles is long.
inline bool is_long(ir::Op op) { return op == ir::Op::sin || op == ir::Op::cos; }
/// Whether `result` takes one.
bool is_long(const Expr& result);

}  // namespace kiln::ops
