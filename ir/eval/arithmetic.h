#pragma once

#include <optional>
#include <span>

#include <kiln/scalar.h>

#include "ir/core/expr.h"

namespace kiln::ir {

/// The value of one operator, function, math function, select, cast or bitcast. `type` is the result's.
Scalar compute(Op op, DType type, std::span<const Scalar> operands);

/// The value of a pure operation whose operands are all constants; otherwise `expr` itself.
Expr fold_constants(const Expr& expr);

/// `value` as a `type`, if it fits as a literal would: an integer in range, or any number that does not
/// overflow a float type. A float never fits an integer type, and `bool` fits only itself.
std::optional<Scalar> fit(Scalar value, DType type);

}  // namespace kiln::ir
