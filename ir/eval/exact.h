#pragma once

// The meaning of each exact operation that is more than a C++ operator.

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

namespace kiln::ir::exact {

/// Sums and products are done on this, so that integers wrap.
template <class T>
auto wrapping(T value) {
  if constexpr (std::integral<T>) {
    return static_cast<std::make_unsigned_t<T>>(value);
  } else {
    return value;
  }
}

template <class T>
T add(T a, T b) {
  return static_cast<T>(wrapping(a) + wrapping(b));
}

template <class T>
T sub(T a, T b) {
  return static_cast<T>(wrapping(a) - wrapping(b));
}

template <class T>
T mul(T a, T b) {
  return static_cast<T>(wrapping(a) * wrapping(b));
}

template <class T>
T neg(T a) {
  return static_cast<T>(-wrapping(a));
}

template <std::integral T>
bool is_negative(T a) {
  return std::is_signed_v<T> && wrapping(a) >> (8 * sizeof(T) - 1) != 0;
}

template <class T>
T abs(T a) {
  if constexpr (std::integral<T>) {
    return is_negative(a) ? neg(a) : a;
  } else {
    return std::fabs(a);
  }
}

template <class T>
T div(T a, T b) {
  if constexpr (std::integral<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return neg(a);
  }
  return a / b;
}

template <std::integral T>
T rem(T a, T b) {
  return b == 0 ? 0 : sub(a, mul(div(a, b), b));
}

template <std::integral T>
T ceil_div(T a, T b) {
  const bool truncated_down = rem(a, b) != 0 && is_negative(a) == is_negative(b);
  return add<T>(div(a, b), truncated_down ? 1 : 0);
}

template <std::integral T>
T shl(T a, T count) {
  return static_cast<T>(wrapping(a) << wrapping(count) % (8 * sizeof(T)));
}

template <std::integral T>
T shr(T a, T count) {
  return a >> wrapping(count) % (8 * sizeof(T));
}

template <std::integral T>
T popcount(T a) {
  return static_cast<T>(std::popcount(wrapping(a)));
}

template <std::integral T>
T clz(T a) {
  return static_cast<T>(std::countl_zero(wrapping(a)));
}

template <std::integral T>
T mul_hi(T a, T b) {
  __extension__ using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  return static_cast<T>(static_cast<Wide>(a) * b >> 8 * sizeof(T));
}

/// `A` and `B` are the types of the bytes.
template <class A, class B>
std::int32_t dot4(std::uint32_t a, std::uint32_t b) {
  std::int32_t sum = 0;
  for (unsigned shift = 0; shift < 32; shift += 8)
    sum += static_cast<A>(a >> shift) * static_cast<B>(b >> shift);
  return sum;
}

template <class T>
T min(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (std::isunordered(a, b)) return a + b;
    if (a == b) return std::signbit(a) ? a : b;
  }
  return a < b ? a : b;
}

template <class T>
T max(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (std::isunordered(a, b)) return a + b;
    if (a == b) return std::signbit(a) ? b : a;
  }
  return a < b ? b : a;
}

template <class T>
T clamp(T x, T lo, T hi) {
  return min(max(x, lo), hi);
}

}  // namespace kiln::ir::exact
