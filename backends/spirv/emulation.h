#pragma once

// Operations written with simpler ones, where the device's own cannot be trusted. Its casts to and from f16
// are an optional feature, which may round toward zero and flush subnormals.

#include "ir/core/expr.h"

namespace kiln::spirv {

/// The f32 that equals the f16 whose bits are the u32 `bits`.
ir::Expr half_to_float(const ir::Expr& bits);

/// The bits, as a u32, of the f16 that is nearest to the f32 `value`, with ties to even.
ir::Expr float_to_half(const ir::Expr& value);

/// The whole number nearest to the f64 `value`, with ties to even. Needs sums that are rounded that way.
ir::Expr round_double(const ir::Expr& value);

}  // namespace kiln::spirv
