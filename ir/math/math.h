#pragma once

#include <span>

#include "ir/core/emitter.h"

namespace kiln::ir {

/// Emits the one definition of a math function (Form::math) over the exact operations, and returns the atom
/// that holds its value. `operands` are atoms of f32 or f64. It emits `let`s, and for a rare slow path also
/// `var`, assignments to those, and `if`.
Expr emit_math(Emitter& out, Op op, std::span<const Expr> operands);

}  // namespace kiln::ir
