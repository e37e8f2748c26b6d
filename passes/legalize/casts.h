#pragma once

#include "ir/core/expr.h"

namespace kiln::passes {

/// The language's cast of `value` to `type`, as a graph of the casts that pipeline.h allows. Unless the
/// target's own cast from float to integer `saturates`, it is given only values that are in range.
ir::Expr expand_cast(DType type, const ir::Expr& value, bool saturates);

}  // namespace kiln::passes
