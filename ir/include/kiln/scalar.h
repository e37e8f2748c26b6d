#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <type_traits>

#include <kiln/dtype.h>

namespace kiln {

/// One typed number.
class Scalar {
 public:
  Scalar() = default;

  template <class T>
    requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
  Scalar(T value) : type_(dtype_of<T>()) {
    if constexpr (std::is_same_v<T, bool>) {
      bits_ = value ? 1 : 0;
    } else if constexpr (std::is_same_v<T, float>) {
      bits_ = std::bit_cast<std::uint32_t>(value);
    } else if constexpr (std::is_same_v<T, double>) {
      bits_ = std::bit_cast<std::uint64_t>(value);
    } else {
      bits_ = static_cast<std::make_unsigned_t<T>>(value);
    }
  }

  /// The value of `type` whose bits are the low ones of `bits`; for `bool`, true unless `bits` is 0.
  static Scalar from_bits(DType type, std::uint64_t bits);

  DType type() const { return type_; }
  /// The bits as they lie in memory, zero-extended.
  std::uint64_t bits() const { return bits_; }

  /// The language's cast: to a float it rounds once, from a float it saturates, and integers wrap.
  Scalar cast(DType type) const;
  double to_double() const { return std::bit_cast<double>(cast(f64).bits_); }
  std::int64_t to_int() const { return static_cast<std::int64_t>(cast(i64).bits_); }

  /// The shortest text that reads back to the same bits: "7", "0.1", "-0.0", "1e-05", "nan", "true".
  std::string to_string() const;

  /// The same type and the same bits.
  bool operator==(const Scalar&) const = default;

 private:
  std::uint64_t bits_ = 0;
  DType type_ = u32;
};

}  // namespace kiln
