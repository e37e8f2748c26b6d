#pragma once

// The C++ type that stands for each DType, and the language's casts between them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <kiln/dtype.h>

namespace kiln::ir {

/// A 16-bit IEEE 754 format, which can only be converted.
template <int FractionBits>
struct ShortFloat {
  static constexpr int min_exponent = 2 - (1 << (14 - FractionBits));
  static constexpr unsigned sign = 0x8000;
  static constexpr unsigned infinity = (sign - 1) >> FractionBits << FractionBits;
  static constexpr unsigned quiet = 1U << (FractionBits - 1);

  std::uint16_t bits;

  /// The value nearest to `magnitude * 2^exponent`, ties to even.
  static ShortFloat nearest(bool negative, std::uint64_t magnitude, int exponent) {
    if (magnitude == 0) return with_sign(negative, 0);
    const int leading = std::countl_zero(magnitude);
    const int top = exponent + 63 - leading;
    const int binade = std::max(top, min_exponent);
    const int round_bit = 62 - FractionBits + binade - top;
    if (round_bit > 63) return with_sign(negative, 0);
    const std::uint64_t aligned = magnitude << leading;
    const std::uint64_t halves = aligned >> round_bit;
    const bool beyond_half = halves << round_bit != aligned;
    const std::uint64_t units = (halves >> 1) + (halves & 1 & ((halves >> 1) | (beyond_half ? 1 : 0)));
    // The hidden bit, and any carry from rounding, add into the exponent field.
    const std::uint64_t encoded = (static_cast<std::uint64_t>(binade - min_exponent) << FractionBits) + units;
    return with_sign(negative, std::min<std::uint64_t>(encoded, infinity));
  }

  static ShortFloat nearest(double value) {
    const auto wide = std::bit_cast<std::uint64_t>(value);
    const bool negative = std::signbit(value);
    const int biased = static_cast<int>((wide >> 52) & 0x7ff);
    const std::uint64_t fraction = wide & ((std::uint64_t{1} << 52) - 1);
    if (std::isnan(value)) return with_sign(negative, infinity | quiet | fraction >> (52 - FractionBits));
    if (biased == 0) return with_sign(negative, 0);
    return nearest(negative, fraction | std::uint64_t{1} << 52, biased - 1075);
  }

  /// Exact.
  float widen() const {
    const std::uint32_t magnitude = bits & (sign - 1);
    std::uint32_t wide = magnitude << (23 - FractionBits);
    if (magnitude >= infinity) {
      wide |= 0x7f80'0000;
    } else if constexpr (min_exponent != -126) {
      constexpr auto rebias = std::bit_cast<float>(static_cast<std::uint32_t>(253 + min_exponent) << 23);
      wide = std::bit_cast<std::uint32_t>(std::bit_cast<float>(wide) * rebias);
    }
    return std::bit_cast<float>(wide | (bits & sign) << 16);
  }

 private:
  static ShortFloat with_sign(bool negative, std::uint64_t magnitude) {
    return {static_cast<std::uint16_t>(magnitude | (negative ? sign : 0))};
  }
};

using Half = ShortFloat<10>;
using BFloat16 = ShortFloat<7>;

template <class T>
concept IsShortFloat = std::same_as<T, Half> || std::same_as<T, BFloat16>;

/// Calls `visit` with a zero of the C++ type that stands for `type`.
template <class Visit>
auto visit_type(DType type, const Visit& visit) {
  // clang-format off
  switch (type) {
    case DType::boolean: return visit(bool{});
    case DType::i8: return visit(std::int8_t{});
    case DType::u8: return visit(std::uint8_t{});
    case DType::i16: return visit(std::int16_t{});
    case DType::u16: return visit(std::uint16_t{});
    case DType::i32: return visit(std::int32_t{});
    case DType::u32: return visit(std::uint32_t{});
    case DType::i64: return visit(std::int64_t{});
    case DType::u64: return visit(std::uint64_t{});
    case DType::f16: return visit(Half{});
    case DType::bf16: return visit(BFloat16{});
    case DType::f32: return visit(float{});
    case DType::f64: break;
  }
  // clang-format on
  return visit(double{});
}

template <std::integral To, std::floating_point From>
To saturate(From value) {
  using Limits = std::numeric_limits<To>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<From>(Limits::min())) return Limits::min();
  // Where the maximum is not a `From` it rounds up to a power of two, so all below it are in range.
  if (value >= static_cast<From>(Limits::max())) return Limits::max();
  return static_cast<To>(value);
}

/// The language's `To(value)`.
template <class To, class From>
To cast_to(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (IsShortFloat<From>) {
    return cast_to<To>(value.widen());
  } else if constexpr (std::same_as<To, bool>) {
    return value != 0;
  } else if constexpr (IsShortFloat<To> && std::floating_point<From>) {
    return To::nearest(static_cast<double>(value));
  } else if constexpr (IsShortFloat<To> && std::is_signed_v<From>) {
    const auto wide = static_cast<std::uint64_t>(std::int64_t{value});
    return To::nearest(value < 0, value < 0 ? 0 - wide : wide, 0);
  } else if constexpr (IsShortFloat<To>) {
    return To::nearest(false, value, 0);
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    return saturate<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace kiln::ir
