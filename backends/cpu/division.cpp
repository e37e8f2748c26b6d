// Integer division within a strip. Vector units have no instruction for it.

#include <bit>
#include <cstdint>
#include <limits>

#include "backends/cpu/lanes.h"

namespace kiln::cpu {

using ir::Op;

namespace {

Lanes number(LaneOps& ops, DType type, std::int64_t value) { return ops.constant(Scalar(value).cast(type)); }

// In f64 a quotient of 32-bit integers that is not whole stays too far from the next integer to round to it.
Lanes quotient_in_f64(LaneOps& ops, const Lanes& a, const Lanes& b) {
  const Lanes real = ops.apply(Op::div, ops.compute(Op::cast, f64, {a}), ops.compute(Op::cast, f64, {b}));
  return ops.compute(Op::cast, a.type, {real});
}

Lanes remainder_of(LaneOps& ops, const Lanes& a, const Lanes& b, const Lanes& quotient) {
  return ops.apply(Op::sub, a, ops.apply(Op::mul, quotient, b));
}

// Barrett's method, for u32. The reciprocal is above 2^32 / b - 1, so the estimate is at most 1 too low. It
// is found in f64 because LLVM moves that division out of loops, but not an integer's.
Lanes divide_by_reciprocal(LaneOps& ops, const Lanes& a, const Lanes& b, bool remainder) {
  const Lanes reciprocal = quotient_in_f64(ops, ops.constant(std::numeric_limits<std::uint32_t>::max()), b);
  const Lanes estimate = ops.apply(Op::mul_hi, a, reciprocal);
  const Lanes excess = remainder_of(ops, a, b, estimate);
  if (remainder) return ops.apply(Op::min, excess, ops.apply(Op::sub, excess, b));
  return ops.apply(Op::add, estimate, ops.compute(Op::cast, u32, {ops.apply(Op::ge, excess, b)}));
}

Lanes divide_magnitudes(LaneOps& ops, const Lanes& a, const Lanes& b, bool remainder) {
  const auto magnitude = [&](const Lanes& x) {
    return ops.compute(Op::bitcast, u32, {ops.compute(Op::abs, i32, {x})});
  };
  const Lanes dividend = magnitude(a);
  const Lanes result =
      ops.compute(Op::bitcast, i32, {divide_by_reciprocal(ops, dividend, magnitude(b), remainder)});
  const Lanes sign = ops.apply(Op::shr, remainder ? a : ops.apply(Op::bit_xor, a, b), ops.constant(31));
  return ops.apply(Op::sub, ops.apply(Op::bit_xor, result, sign), sign);
}

}  // namespace

Lanes LaneOps::divide(const Lanes& a, const Lanes& b, bool remainder) {
  if (size_of(a.type) == 8) return divide_wide(a, b, remainder);
  if (b.is_uniform())
    return (is_signed(a.type) ? divide_magnitudes : divide_by_reciprocal)(*this, a, b, remainder);
  const Lanes quotient = quotient_in_f64(*this, a, b);
  return remainder ? remainder_of(*this, a, b, quotient) : quotient;
}

// Indices of 64 bits mostly fit in 32. Where they do not, each lane divides by itself.
Lanes LaneOps::divide_wide(const Lanes& a, const Lanes& b, bool remainder) {
  const Lanes high = apply(Op::shr, apply(Op::bit_or, a, b), number(*this, a.type, 32));
  const auto narrow = [&] {
    const Lanes dividend = compute(Op::cast, u32, {a});
    return vector(compute(Op::cast, a.type, {divide(dividend, compute(Op::cast, u32, {b}), remainder)}));
  };
  const auto wide = [&] {
    return b_.compute(remainder ? Op::rem : Op::div, a.type, a.type, {vector(a), vector(b)});
  };
  return varying(a.type, b_.choose(all(apply(Op::eq, high, number(*this, a.type, 0)).root), narrow, wide));
}

bool LaneOps::may_share_quotient(const Lanes& a, const Lanes& b) const {
  constexpr std::int64_t longest_stride = 1 << 16;
  if (!a.is_affine() || a.stride < 0 || a.stride > longest_stride || !b.is_uniform()) return false;
  // A power of two costs only a shift.
  const std::optional<std::int64_t> known = b.constant();
  return !known ||
         (*known >= 4 * a.stride * width_ && !std::has_single_bit(static_cast<std::uint64_t>(*known)));
}

LaneOps::SharedQuotient LaneOps::share_quotient(const Lanes& a, const Lanes& b) {
  const std::int64_t reach = a.stride * (width_ - 1);
  const Lanes first = uniform(a.type, scalar(a));
  Lanes rest = apply(Op::rem, first, b);
  // Seen as unsigned, a negative index is past the largest too.
  const std::uint64_t largest = ~std::uint64_t{0} >> (64 - 8 * size_of(a.type) + (is_signed(a.type) ? 1 : 0));
  const Value ascends = b_.compare(Compare::ule, first.root,
                                   b_.number(b_.type(a.type), static_cast<std::int64_t>(largest) - reach));
  const Lanes stays_below = apply(Op::lt, apply(Op::add, rest, number(*this, a.type, reach)), b);
  rest.stride = a.stride;
  return {b_.bit_and(ascends, stays_below.root), apply(Op::div, first, b), rest};
}

}  // namespace kiln::cpu
