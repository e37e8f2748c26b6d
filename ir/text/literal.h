#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <kiln/scalar.h>

namespace kiln::ir {

/// A number that has no type yet. It keeps enough of its exact value to become any type with one rounding.
class Literal {
 public:
  Literal() = default;
  /// The value of an i64, u64 or f64.
  explicit Literal(Scalar value);

  /// "7", "0xff", "1.5e3", "inf" or "nan", without a sign.
  static std::optional<Literal> read(std::string_view text);

  Literal negated() const;
  /// The same number, as if written with a point.
  Literal as_float() const;
  bool is_float() const { return is_float_; }
  bool is_negative() const { return negative_; }

  /// The language's cast.
  Scalar cast(DType type) const;
  /// The same, if it fits.
  std::optional<Scalar> fit(DType type) const;
  /// A `Fix:` sentence for when it does not.
  std::string how_to_fit(DType type) const;

 private:
  static std::optional<Literal> read_decimal(std::string_view text);
  /// The magnitude of the integer of `type` that lies furthest from 0 on this number's side.
  std::uint64_t reach(DType type) const;

  bool is_float_ = false;
  bool negative_ = false;
  bool finite_ = true;
  // The rest describe the magnitude.
  bool past_64_bits_ = false;
  std::uint64_t whole_ = 0;  // Truncated, modulo 2^64.
  double nearest_ = 0;
  double sticky_ = 0;  // `nearest_`, moved off any narrower type's tie that the exact value is not on.
};

}  // namespace kiln::ir
