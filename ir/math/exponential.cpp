// e^x is 2^k e^r, where k is the integer nearest to x / ln(2) and r is what is left.

#include <cmath>
#include <numbers>

#include "ir/math/functions.h"

namespace kiln::ir::math {

namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// 2 to this power is infinite.
double overflow_exponent(const Expr& x) { return format_of(x).bias + 2; }
/// 2 to this power rounds to zero.
double underflow_exponent(const Expr& x) { return -format_of(x).bias - format_of(x).fraction_bits - 1; }
/// Beyond this, e^-x vanishes beside 1.
double saturation(const Expr& x) { return (format_of(x).fraction_bits + 5) * ln2; }

/// The power of two whose biased exponent is in the low bits of `word`.
Expr power_of_two(const Format& format, const Expr& word) {
  return bitcast(format.type, word << format.fraction_bits);
}

/// The k for `scale`.
Rounded wide_exponent(const Expr& x, double factor) {
  return round_product(x, factor, 2 * format_of(x).bias);
}

/// value * 2^k. Neither half of k leaves the normal range, and a subnormal result is rounded only once.
Expr scale(const Expr& value, const Rounded& k) {
  const Format format = format_of(value);
  const Expr half = k.low_bits >> 1;
  return value * power_of_two(format, half) * power_of_two(format, k.low_bits - half);
}

/// x - k ln(2)
Expr remainder(const Expr& x, const Rounded& k) {
  const auto [hi, lo] = constants_of(x).ln2;
  return fma(k.value, -lo, fma(k.value, -hi, x));
}

/// (e^x - 1) * 2^shift, where 2^(k + shift) is a normal number.
Expr shifted_expm1(const Expr& x, int shift) {
  const Format format = format_of(x);
  const Rounded k = round_product(x, log2e, format.bias + shift);
  const Expr r = remainder(x, k);
  const Expr power = power_of_two(format, k.low_bits);
  return fma(power, fma(r * r, horner(constants_of(x).exp, r), r), power - std::ldexp(1.0, shift));
}

}  // namespace

// Underflow is settled by a select, not by clamping: a product that underflows is slow on many processors,
// and a masked softmax is full of -inf.
Expr scaled(const Unscaled& parts) { return select(parts.underflows, 0, scale(parts.value, parts.exponent)); }

Unscaled unscaled_exp(const Expr& x) {
  const Expr bounded = at_most(x, overflow_exponent(x) * ln2);
  const Rounded k = wide_exponent(bounded, log2e);
  const Expr r = remainder(bounded, k);
  const Expr value = fma(fma(horner(constants_of(x).exp, r), r, 1), r, 1);
  return {value, k, x < underflow_exponent(x) * ln2};
}

Unscaled unscaled_exp2(const Expr& x) {
  const Expr bounded = at_most(x, overflow_exponent(x));
  const Rounded k = wide_exponent(bounded, 1);
  const Expr r = bounded - k.value;
  const Expr value = fma(horner(constants_of(x).exp2, r), r, 1);
  return {value, k, x < underflow_exponent(x)};
}

Expr precise_exp(const Pair& x) {
  const Constants& constants = constants_of(x.hi);
  const double limit = overflow_exponent(x.hi) * ln2;
  const Rounded k = wide_exponent(x.hi, log2e);
  const Pair r = exact_sum(fma(k.value, -constants.ln2[0], x.hi), fma(k.value, -constants.ln2[1], x.lo));
  const Pair linear = exact_sum(1, r.hi);
  const Expr rest = fma(r.hi * r.hi, horner(constants.exp, r.hi), fma(r.lo, linear.hi, linear.lo));
  const Expr value = scale(linear.hi + rest, k);
  return select(x.hi < underflow_exponent(x.hi) * ln2, 0, select(x.hi > limit, infinity, value));
}

Expr expm1(const Expr& x) {
  const Format format = format_of(x);
  // 2^k can overflow where the result does not, so this works with halves. Halving would lose the last bit
  // of a subnormal, and the sum the sign of a zero, so a tiny x is passed through.
  const Expr bounded = at_least(at_most(x, (format.bias + 1.25) * ln2), -saturation(x));
  return select(abs(x) < std::ldexp(1.0, -format.fraction_bits - 2), x, shifted_expm1(bounded, -1) * 2);
}

Expr tanh(const Expr& x) {
  const Expr grown = shifted_expm1(at_most(abs(x) * 2, saturation(x)), 0);
  return flip_sign(grown / (grown + 2), sign_bit(x));
}

// erf(x) = 1 - e^-g(x), where g is so nearly a parabola that one polynomial serves the whole range.
Expr erf(const Expr& x) {
  const Constants& constants = constants_of(x);
  const Expr bounded = at_most(abs(x), constants.erf_limit);
  const Expr g = fma(bounded, horner(constants.erf, bounded), bounded);
  return flip_sign(abs(shifted_expm1(-g, 0)), sign_bit(x));
}

}  // namespace kiln::ir::math
