#pragma once

// Casts between f16 and f32 as graphs of integer operations. The device's own conversion is an optional
// feature, which may round toward zero and flush subnormals.

#include "ir/expr.h"

namespace kiln::spirv {

/// The f32 that equals the f16 whose bits are the u32 `bits`.
ir::Expr half_to_float(const ir::Expr& bits);

/// The bits, as a u32, of the f16 that is nearest to the f32 `value`, with ties to even.
ir::Expr float_to_half(const ir::Expr& value);

}  // namespace kiln::spirv
