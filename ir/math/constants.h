#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <kiln/dtype.h>

namespace kiln::ir::math {

/// Coefficients, the constant term first.
using Polynomial = std::vector<double>;

/// What the definitions need for one type. Every number is exact in that type; an array is a sum of parts.
struct Constants {
  std::array<double, 2> ln2;  ///< The first part times any exponent is exact.
  std::array<double, 2> two_thirds;
  std::array<double, 2> half_pi;
  /// The first two parts times any integer up to `small_angle_limit` are exact.
  std::array<double, 4> half_pi_steps;
  double small_angle_limit;
  /// In words as wide as the type, the integer part (zero) first.
  std::vector<std::uint64_t> two_over_pi;
  double erf_limit;  ///< From here on erf rounds to 1.

  Polynomial exp;    ///< e^r = 1 + r + r^2 P(r), for |r| <= ln(2) / 2
  Polynomial exp2;   ///< 2^r = 1 + r P(r), for |r| <= 1/2
  Polynomial log;    ///< ln(1 + f) = f + f^2 P(f), for 1 + f between sqrt(1/2) and sqrt(2)
  Polynomial atanh;  ///< 2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), for s = f / (2 + f)
  Polynomial sin;    ///< sin(r) = r + r^3 P(r^2), for |r| up to a little over pi/4
  Polynomial cos;    ///< cos(r) = 1 + r^2 P(r^2), likewise
  Polynomial erf;    ///< -ln(1 - erf(x)) = x + x P(x), for 0 <= x <= erf_limit
};

/// `type` is f32 or f64.
const Constants& constants_for(DType type);

}  // namespace kiln::ir::math
