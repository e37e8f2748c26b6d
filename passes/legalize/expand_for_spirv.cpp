#include <cmath>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr unsigned extra_bits = 13;  // Of f32's fraction over f16's.
constexpr unsigned bias_gap = (127U - 15U) << 23;
constexpr unsigned float_infinity = 0x7f80'0000;
constexpr unsigned half_infinity = 0x7c00;
constexpr unsigned half_nan = 0x7e00;
constexpr unsigned least_normal_half = 0x0400;
constexpr float subnormal_step = 0x1p-24F;

// The device's own casts are an optional feature, which may round toward zero and flush subnormals.

/// The f32 that equals the f16 whose bits are in a u32.
Expr half_to_float(const Expr& bits) {
  const Expr magnitude = bits & 0x7fffU;
  const Expr aligned = magnitude << extra_bits;
  const Expr subnormal = bitcast(u32, cast(f32, magnitude) * subnormal_step);
  const Expr finite = select(magnitude < least_normal_half, subnormal, aligned + bias_gap);
  const Expr result = select(magnitude < half_infinity, finite, aligned | float_infinity);
  return bitcast(f32, result | ((bits & 0x8000U) << 16));
}

/// The bits, as a u32, of the nearest f16, with ties to even.
Expr float_to_half(const Expr& value) {
  constexpr unsigned least_normal = (least_normal_half << extra_bits) + bias_gap;
  const Expr bits = bitcast(u32, value);
  const Expr magnitude = bits & 0x7fff'ffffU;
  // The `min` keeps the cast in range where its result is not chosen.
  const Expr steps = bitcast(f32, min(magnitude, least_normal)) * (1 / subnormal_step);
  const Expr subnormal = cast(u32, ir::apply(Op::round, {steps}));
  const Expr odd = (magnitude >> extra_bits) & 1U;
  const Expr normal = min((magnitude - bias_gap + 0xfffU + odd) >> extra_bits, half_infinity);
  const Expr number = select(magnitude < least_normal, subnormal, normal);
  return select(magnitude > float_infinity, half_nan, number) | ((bits >> 16) & 0x8000U);
}

// Without float_controls2, GLSL's functions need not keep signed zeros, infinities and NaNs. Even with it
// they may flush subnormals. Comparisons, selects, sums and products keep all four, and so can mend them.

Expr magnitude(const Expr& x) {
  if (x->type == f32) return bitcast(f32, bitcast(u32, x) & 0x7fff'ffffU);
  return select(x <= 0, 0 - x, x);  // A device with f64 may have no 64-bit integers.
}

Expr mend_root(const Expr& root, bool keeps_specials) {
  const Expr& x = root->args[0];
  // SPIR-V leaves the root of a negative number undefined.
  return select(x < 0, std::nan(""), keeps_specials ? root : select((x > 0) & (x < HUGE_VAL), root, x));
}

Expr mend_whole(const Expr& rounded, bool keeps_specials) {
  const Expr& x = rounded->args[0];
  Expr whole = rounded;
  // Only after a subnormal was flushed is it on the wrong side.
  if (rounded->op == Op::floor) whole = select(whole > x, -1, whole);
  if (rounded->op == Op::ceil) whole = select(whole < x, 1, whole);
  return keeps_specials ? whole : select(magnitude(x) < HUGE_VAL, select(eq(whole, 0), x * 0, whole), x);
}

class SpirvExpander : public Rewriter {
 public:
  explicit SpirvExpander(bool keeps_specials) : keeps_specials_(keeps_specials) {}

 private:
  Expr on_expr(const Expr& expr) override {
    if (!is_float(expr->type)) return expr;
    switch (expr->op) {
      case Op::abs: return atom(magnitude(expr->args[0]));
      case Op::sqrt: return atom(mend_root(expr, keeps_specials_));
      case Op::floor:
      case Op::ceil:
      case Op::round: return atom(mend_whole(expr, keeps_specials_));
      case Op::cast:
        if (expr->type == f16) return atom(bitcast(f16, cast(u16, float_to_half(expr->args[0]))));
        return expr->args[0]->type == f16 ? atom(half_to_float(cast(u32, bitcast(u16, expr->args[0]))))
                                          : expr;
      default: return expr;
    }
  }

  bool keeps_specials_;
};

}  // namespace

Module expand_for_spirv(const Module& module, bool keeps_specials) {
  return SpirvExpander(keeps_specials).run(module);
}

}  // namespace kiln::passes
