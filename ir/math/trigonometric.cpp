// An angle is a whole number of quarter turns and a remainder, whose sine or cosine gives the result.

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "ir/math/functions.h"

namespace kiln::ir::math {

namespace {

struct Angle {
  Expr quadrant;  ///< A word, of which only the two lowest bits count.
  Expr remainder;
};

/// Cody and Waite's reduction: pi/2 is taken off in parts. The products that cancel most of x are exact, so
/// the absolute error stays small even where fma is not fused.
Angle reduce_small(const Expr& x) {
  const Rounded turns = round_product(x, 2 * std::numbers::inv_pi, 0);
  Expr remainder = x;
  for (const double part : constants_of(x).half_pi_steps) remainder = fma(turns.value, -part, remainder);
  return {turns.low_bits, remainder};
}

/// Three words of 2/pi, from the bit at `position` on.
std::array<Expr, 3> window_of_two_over_pi(const Format& format, const Expr& position) {
  const std::vector<std::uint64_t>& table = constants_for(format.type).two_over_pi;
  const Expr first = position >> std::countr_zero(static_cast<unsigned>(format.width));
  std::array<Expr, 4> words;
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = constant(format.word, table[i]);
  for (std::size_t start = 1; start + words.size() <= table.size(); ++start) {
    const Expr chosen = eq(first, start);
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = select(chosen, table[start + i], words[i]);
  }
  const Expr left = position & (format.width - 1);
  const Expr right = (format.width - 1) - left;
  const auto joined = [&](std::size_t i) { return (words[i] << left) | (words[i + 1] >> 1 >> right); };
  return {joined(0), joined(1), joined(2)};
}

/// The radians in a signed fraction of a quarter turn, given as two words.
Expr radians(const Format& format, const Expr& high, const Expr& low) {
  const std::uint64_t lower_half = (std::uint64_t{1} << (format.width / 2)) - 1;
  const auto to_float = [&](const Expr& word) {
    return cast(format.type, bitcast(format.signed_word, word));
  };
  const Pair whole = exact_sum(to_float(high & ~lower_half), to_float(high & lower_half));
  const Expr rest = fma(to_float(low >> 1), std::ldexp(2.0, -format.width), whole.lo);
  const auto [hi, lo] = constants_for(format.type).half_pi;
  return fma(whole.hi, hi, fma(whole.hi, lo, rest * hi)) * std::ldexp(1.0, -format.width);
}

/// Payne and Hanek's reduction: x * 2/pi modulo 4, in fixed point. The bits of 2/pi ahead of the window
/// would add only whole turns, and those after it too little to matter.
Angle reduce_large(const Expr& x) {
  const Format format = format_of(x);
  const Expr bits = bits_of(x);
  const Expr significand = (bits & format.fraction_mask()) | (format.fraction_mask() + 1);
  const Expr position =
      (bits >> format.fraction_bits) - (format.bias + format.fraction_bits + 2 - format.width);
  const std::array<Expr, 3> window = window_of_two_over_pi(format, position);

  const Expr middle = significand * window[1];
  const Expr low = middle + call(Op::mul_hi, {significand, window[2]});
  const Expr carry = cast(format.word, low < middle);
  const Expr high = significand * window[0] + call(Op::mul_hi, {significand, window[1]}) + carry;

  const int point = format.width - 2;
  const Expr nearest = (high + (std::uint64_t{1} << (point - 1))) >> point;
  const Expr remainder = radians(format, (high << 2) | (low >> point), low << 2);
  return {nearest, select(x < infinity, remainder, not_a_number)};
}

/// Reduces an angle that is not negative.
Angle reduce(Emitter& out, const Expr& angle) {
  const Expr x = out.atom(angle);
  const SymbolRef quadrant = out.var("quadrant", constant(format_of(x).word, 0));
  const SymbolRef remainder = out.var("remainder", x);
  const auto keep = [&](const Angle& reduced) {
    out.assign(quadrant, reduced.quadrant);
    out.assign(remainder, reduced.remainder);
  };
  out.if_(
      x < constants_of(x).small_angle_limit, [&] { keep(reduce_small(x)); }, [&] { keep(reduce_large(x)); },
      Hint::likely);
  return {out.read(quadrant), out.read(remainder)};
}

Expr sine_of(const Angle& angle) {
  const Expr& r = angle.remainder;
  const Expr square = r * r;
  const Expr sine = fma(r * square, horner(constants_of(r).sin, square), r);
  const Expr cosine = fma(square, horner(constants_of(r).cos, square), 1);
  return flip_sign(select(eq(angle.quadrant & 1, 0), sine, cosine), (angle.quadrant & 2)
                                                                        << (format_of(r).width - 2));
}

}  // namespace

Expr sin(Emitter& out, const Expr& x) { return flip_sign(sine_of(reduce(out, abs(x))), sign_bit(x)); }

Expr cos(Emitter& out, const Expr& x) {
  const Angle angle = reduce(out, abs(x));
  return sine_of({angle.quadrant + 1, angle.remainder});
}

}  // namespace kiln::ir::math
