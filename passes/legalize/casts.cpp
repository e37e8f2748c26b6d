#include "passes/legalize/casts.h"

#include <cmath>
#include <limits>

#include "ir/core/operators.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Scalar least(DType integer) { return Scalar(-infinity).cast(integer); }
Scalar greatest(DType integer) { return Scalar(infinity).cast(integer); }

/// A value of a storage type, exactly, in an arithmetic type.
Expr widen(const Expr& value) {
  if (value->type == bf16) return bitcast(f32, cast(u32, bitcast(u16, value)) << 16);
  if (value->type == f16) return cast(f32, value);
  return cast(is_signed(value->type) ? i32 : u32, value);
}

Expr round_to_bf16(const Expr& value) {
  const Expr bits = bitcast(u32, value);
  const Expr high = bits >> 16;
  const Expr rounded = (bits + (high & 1) + 0x7fff) >> 16;
  const Expr is_nan = (bits & 0x7fff'ffff) > 0x7f80'0000;
  return bitcast(bf16, cast(u16, select(is_nan, high | 0x40, rounded)));
}

// Rounding to odd truncates, and sets the last bit if anything was lost. A second rounding, to at least two
// bits fewer, then gives what a single one would.

Expr f64_to_odd_f32(const Expr& value) {
  const auto magnitude = [](const Expr& x) { return call(Op::abs, {x}); };
  const Expr nearest = cast(f32, value);
  const Expr back = cast(f64, nearest);
  const Expr bits = bitcast(u32, nearest);
  const Expr truncated = select(magnitude(back) > magnitude(value), bits - 1, bits);
  return bitcast(f32, select(ne(back, value), truncated | 1, bits));
}

/// Keeps between 11 and 24 significant bits: enough for bf16, and exact in f32.
Expr integer_to_odd_f32(const Expr& value) {
  const DType word = word_for(value->type);
  const Expr negative = value < 0;
  const Expr magnitude = cast(word, is_signed(value->type) ? select(negative, -value, value) : value);
  Expr lost = zero(word);
  for (unsigned top = 24; top < width_of(word); top += 14) {
    lost = select(magnitude >= (std::uint64_t{1} << top), (std::uint64_t{1} << (top - 10)) - 1, lost);
  }
  const Expr odd = cast(f32, (magnitude | ((magnitude & lost) + lost)) & ~lost);
  return is_signed(value->type) ? select(negative, -odd, odd) : odd;
}

Expr to_half(DType type, const Expr& value) {
  // An integer that f32 cannot hold exactly is far beyond f16.
  const Expr single = value->type == f64                        ? f64_to_odd_f32(value)
                      : is_integer(value->type) && type == bf16 ? integer_to_odd_f32(value)
                                                                : cast(f32, value);
  return type == f16 ? cast(f16, single) : round_to_bf16(single);
}

/// Of a float in range. NVIDIA's Vulkan driver gets the low word wrong if it converts to 64 bits itself.
Expr truncated(DType type, const Expr& value) {
  if (width_of(type) < 64) return cast(type, value);
  const Expr magnitude = call(Op::abs, {value}), high = cast(u32, magnitude * 0x1p-32);
  const Expr low = cast(u32, magnitude - cast(value->type, high) * 0x1p32);
  const Expr whole = cast(type, cast(u64, high) << 32 | cast(u64, low));
  return is_signed(type) ? select(value < 0, -whole, whole) : whole;
}

Expr float_to_integer(DType type, const Expr& value, bool saturates) {
  if (!is_arithmetic(type)) {
    const Expr wide = float_to_integer(i32, value, saturates);
    return cast(type, min(max(wide, constant(i32, least(type))), constant(i32, greatest(type))));
  }
  if (saturates) return cast(type, value);
  const double low = least(type).to_double();
  const double high = std::ldexp(1.0, static_cast<int>(width_of(type)) - (is_signed(type) ? 1 : 0));
  const Expr inside = truncated(type, select((value > low) & (value < high), value, 0));
  return select(value >= high, constant(greatest(type)), select(value <= low, constant(least(type)), inside));
}

}  // namespace

Expr expand_cast(DType type, const Expr& value, bool saturates) {
  const DType from = value->type;
  if (from == type) return value;
  if (!is_arithmetic(from)) return expand_cast(type, widen(value), saturates);
  if (from == boolean && is_float(type)) return select(value, constant(type, 1), zero(type));
  if (from == boolean) return cast(type, is_arithmetic(type) ? value : cast(u32, value));
  if (type == boolean) return ne(value, 0);
  if (type == f16 || type == bf16) return to_half(type, value);
  if (is_float(from) && is_integer(type)) return float_to_integer(type, value, saturates);
  return cast(type, value);
}

}  // namespace kiln::passes
