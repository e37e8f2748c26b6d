#pragma once

#include "ir/core/expr.h"

namespace kiln::autodiff {

/// `d` times the derivative of a pure operation on floats by its operand number `i`, or null where that is 0.
/// `y` is its value. A cast gives `d` as it is. Ties, kinks and NaN follow PyTorch.
ir::Expr scaled_derivative(const ir::Expr& operation, const ir::Expr& y, std::size_t i, const ir::Expr& d);

/// Whether that is ever not null.
bool passes_gradient(ir::Op op, std::size_t i);

}  // namespace kiln::autodiff
