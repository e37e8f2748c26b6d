#pragma once

// What the math definitions share: the layout of a float, and small pieces of float arithmetic.

#include <cstdint>
#include <limits>

#include "ir/core/operators.h"
#include "ir/math/constants.h"

namespace kiln::ir::math {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The layout of f32 or f64.
struct Format {
  DType type;
  DType word;  ///< The unsigned integer of the same width.
  DType signed_word;
  int width;
  int fraction_bits;
  int bias;

  std::uint64_t sign_mask() const { return std::uint64_t{1} << (width - 1); }
  std::uint64_t fraction_mask() const { return (std::uint64_t{1} << fraction_bits) - 1; }
  std::uint64_t bits_of(double value) const { return Scalar(value).cast(type).bits(); }
};

Format format_of(const Expr& x);
inline const Constants& constants_of(const Expr& x) { return constants_for(x->type); }

inline Expr bits_of(const Expr& x) { return bitcast(format_of(x).word, x); }
inline Expr sign_bit(const Expr& x) { return bits_of(x) & format_of(x).sign_mask(); }
/// `x`, negated where `sign` has its top bit set. Its other bits must be clear.
inline Expr flip_sign(const Expr& x, const Expr& sign) { return bitcast(x->type, bits_of(x) ^ sign); }
inline Expr abs(const Expr& x) { return apply(Op::abs, {x}); }

// Like min and max these keep a NaN, but each is one instruction on a CPU.
inline Expr at_most(const Expr& x, double limit) { return select(x > limit, limit, x); }
inline Expr at_least(const Expr& x, double limit) { return select(x < limit, limit, x); }

Expr horner(const Polynomial& polynomial, const Expr& x);

/// A number rounded to an integer by adding a constant so large that no bit is left for a fraction.
struct Rounded {
  Expr value;
  Expr low_bits;  ///< A word whose low bits are the integer plus the offset. The rest are arbitrary.
};

/// Rounds `x * factor`, which must be far below 2^fraction_bits.
Rounded round_product(const Expr& x, double factor, int offset);

/// An unevaluated sum, which has nearly twice the precision of its type.
struct Pair {
  Expr hi;
  Expr lo;
};

/// Exact where `larger` is zero or has the greater magnitude.
Pair exact_sum(const Operand& larger, const Expr& smaller);
Pair add(const Pair& larger, const Pair& smaller);
/// Where fma is not fused, only as precise as a plain product.
Pair multiply(const Pair& a, const Expr& b);
Pair multiply(const Pair& a, const Pair& b);

}  // namespace kiln::ir::math
