// ln(x) is k ln(2) + ln(1 + f), where x = 2^k (1 + f) and 1 + f lies between sqrt(1/2) and sqrt(2).

#include <cmath>
#include <numbers>

#include "ir/math/functions.h"

namespace kiln::ir::math {

namespace {

struct Parts {
  Expr k;
  Expr f;
};

/// Splits a positive normal number, whose exponent is stored with `bias`.
Parts split_normal(const Expr& x, const Operand& bias) {
  const Format format = format_of(x);
  const std::uint64_t lowest = format.bits_of(std::numbers::sqrt2 / 2);
  // The sum carries into the exponent exactly when the significand reaches sqrt(2).
  const Expr carried = bits_of(x) + (format.bits_of(1) - lowest);
  const Expr exponent = cast(format.type, cast(i32, carried >> format.fraction_bits));
  return {exponent - bias, bitcast(format.type, (carried & format.fraction_mask()) + lowest) - 1};
}

/// Splits a positive finite number.
Parts split(const Expr& x) {
  const Format format = format_of(x);
  const Expr subnormal = x < std::ldexp(1.0, 1 - format.bias);
  return split_normal(
      select(subnormal, x * std::ldexp(1.0, format.fraction_bits), x),
      select(subnormal, format.bias + format.fraction_bits, constant(format.type, format.bias)));
}

/// `value` where x is positive and finite, and otherwise what any logarithm of x is.
Expr with_special_cases(const Expr& x, const Expr& value) {
  return select(eq(x, 0), -infinity, select(x < 0, not_a_number, select(x < infinity, value, x)));
}

Expr log_near_one(const Expr& f) { return fma(f * f, horner(constants_of(f).log, f), f); }

/// f / (2 + f)
Pair atanh_argument(const Expr& f) {
  const Pair divisor = exact_sum(2, f);
  const Expr inverse = 1 / divisor.hi;
  const Expr quotient = f * inverse;
  const Expr negated = -quotient;
  return {quotient, fma(negated, divisor.lo, fma(negated, divisor.hi, f)) * inverse};
}

}  // namespace

Expr log(const Expr& x) {
  const auto [k, f] = split(x);
  return with_special_cases(x, fma(k, std::numbers::ln2, log_near_one(f)));
}

Expr log2(const Expr& x) {
  const auto [k, f] = split(x);
  return with_special_cases(x, fma(log_near_one(f), std::numbers::log2e, k));
}

Expr log1p(const Expr& x) {
  const Expr sum = x + 1;
  const auto [k, f] = split_normal(sum, format_of(x).bias);
  // What the sum lost to rounding, times the logarithm's slope.
  const Expr correction = (x - (sum - 1)) / sum;
  const Expr near_one = f + fma(f * f, horner(constants_of(x).log, f), correction);
  return select(eq(x, 0), x, with_special_cases(sum, fma(k, std::numbers::ln2, near_one)));
}

// ln(1 + f) = 2 atanh(s), whose series falls so fast that only two of its terms need a Pair.
Pair precise_log(const Expr& x) {
  const Constants& constants = constants_of(x);
  const auto [k, f] = split(x);
  const Pair s = atanh_argument(f);
  const Pair square = multiply(s, s);
  const Pair factor = exact_sum(constants.two_thirds[0],
                                fma(square.hi, horner(constants.atanh, square.hi), constants.two_thirds[1]));
  const Pair near_one = add({s.hi * 2, s.lo * 2}, multiply(multiply(s, square), factor));
  const Pair sum = add({k * constants.ln2[0], k * constants.ln2[1]}, near_one);
  const Pair normalized = exact_sum(sum.hi, sum.lo);
  return {with_special_cases(x, normalized.hi), normalized.lo};
}

}  // namespace kiln::ir::math
