#include "backends/spirv/emulation.h"

#include "ir/core/operators.h"

namespace kiln::spirv {

namespace {

constexpr unsigned extra_bits = 13;  // Of f32's fraction over f16's.
constexpr unsigned bias_gap = (127U - 15U) << 23;
constexpr unsigned float_infinity = 0x7f80'0000;
constexpr unsigned half_infinity = 0x7c00;
constexpr unsigned half_nan = 0x7e00;
constexpr unsigned least_normal_half = 0x0400;
constexpr float subnormal_step = 0x1p-24F;

}  // namespace

ir::Expr half_to_float(const ir::Expr& bits) {
  const ir::Expr magnitude = bits & 0x7fffU;
  const ir::Expr aligned = magnitude << extra_bits;
  const ir::Expr subnormal = bitcast(u32, cast(f32, magnitude) * subnormal_step);
  const ir::Expr finite = select(magnitude < least_normal_half, subnormal, aligned + bias_gap);
  const ir::Expr result = select(magnitude < half_infinity, finite, aligned | float_infinity);
  return bitcast(f32, result | ((bits & 0x8000U) << 16));
}

ir::Expr float_to_half(const ir::Expr& value) {
  constexpr unsigned least_normal = (least_normal_half << extra_bits) + bias_gap;
  const ir::Expr bits = bitcast(u32, value);
  const ir::Expr magnitude = bits & 0x7fff'ffffU;
  // The `min` keeps the cast in range where its result is not chosen.
  const ir::Expr steps = bitcast(f32, min(magnitude, least_normal)) * (1 / subnormal_step);
  const ir::Expr subnormal = cast(u32, ir::apply(ir::Op::round, {steps}));
  const ir::Expr odd = (magnitude >> extra_bits) & 1U;
  const ir::Expr normal = min((magnitude - bias_gap + 0xfffU + odd) >> extra_bits, half_infinity);
  const ir::Expr number = select(magnitude < least_normal, subnormal, normal);
  return select(magnitude > float_infinity, half_nan, number) | ((bits >> 16) & 0x8000U);
}

ir::Expr round_double(const ir::Expr& value) {
  constexpr double no_fraction = 0x1p52;
  const ir::Expr size = ir::apply(ir::Op::abs, {value});
  const ir::Expr whole = (size + no_fraction) - no_fraction;
  return select((size > 0) & (size < no_fraction), select(value < 0, -whole, whole), value);
}

}  // namespace kiln::spirv
