#pragma once

// Each exact operation as a lambda on one lane's values, for whoever builds a loop around it.
// `Each::of(lambda)` gives that loop, as an `Each::Function` that is false when it is empty.

#include <cstring>
#include <string>

#include "ir/core/op.h"
#include "ir/eval/casts.h"
#include "ir/eval/exact.h"
#include "ir/support/messages.h"

namespace kiln::ir::lane_operations {

template <class T>
T lane(const std::byte* values, std::size_t i) {
  // A lane whose result nobody wants may hold any bits, which a C++ `bool` may not.
  std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> value;
  std::memcpy(&value, values + i * sizeof(T), sizeof(T));
  return static_cast<T>(value);
}

/// The lambda `F`, whose parameters are `A`, `B` and `C`, on lane `i`.
template <class F, class A, class B = void, class C = void>
auto on_lane(const std::byte* a, const std::byte* b, const std::byte* c, std::size_t i) {
  if constexpr (std::is_void_v<B>) {
    return F{}(lane<A>(a, i));
  } else if constexpr (std::is_void_v<C>) {
    return F{}(lane<A>(a, i), lane<B>(b, i));
  } else {
    return F{}(lane<A>(a, i), lane<B>(b, i), lane<C>(c, i));
  }
}

// clang-format off
template <class Each, class T>
typename Each::Function on_numbers(Op op) {
  switch (op) {
    case Op::neg: return Each::of([](T a) { return exact::neg(a); });
    case Op::abs: return Each::of([](T a) { return exact::abs(a); });
    case Op::add: return Each::of([](T a, T b) { return exact::add(a, b); });
    case Op::sub: return Each::of([](T a, T b) { return exact::sub(a, b); });
    case Op::mul: return Each::of([](T a, T b) { return exact::mul(a, b); });
    case Op::div: return Each::of([](T a, T b) { return exact::div(a, b); });
    case Op::min: return Each::of([](T a, T b) { return exact::min(a, b); });
    case Op::max: return Each::of([](T a, T b) { return exact::max(a, b); });
    case Op::clamp: return Each::of([](T x, T lo, T hi) { return exact::clamp(x, lo, hi); });
    case Op::eq: return Each::of([](T a, T b) { return a == b; });
    case Op::ne: return Each::of([](T a, T b) { return a != b; });
    case Op::lt: return Each::of([](T a, T b) { return a < b; });
    case Op::le: return Each::of([](T a, T b) { return a <= b; });
    case Op::gt: return Each::of([](T a, T b) { return a > b; });
    case Op::ge: return Each::of([](T a, T b) { return a >= b; });
    default: return {};
  }
}

template <class Each, class T>
typename Each::Function on_integers(Op op) {
  switch (op) {
    case Op::bit_not: return Each::of([](T a) { return ~a; });
    case Op::popcount: return Each::of([](T a) { return exact::popcount(a); });
    case Op::clz: return Each::of([](T a) { return exact::clz(a); });
    case Op::rem: return Each::of([](T a, T b) { return exact::rem(a, b); });
    case Op::ceil_div: return Each::of([](T a, T b) { return exact::ceil_div(a, b); });
    case Op::mul_hi: return Each::of([](T a, T b) { return exact::mul_hi(a, b); });
    case Op::shl: return Each::of([](T a, T b) { return exact::shl(a, b); });
    case Op::shr: return Each::of([](T a, T b) { return exact::shr(a, b); });
    case Op::bit_and: return Each::of([](T a, T b) { return a & b; });
    case Op::bit_xor: return Each::of([](T a, T b) { return a ^ b; });
    case Op::bit_or: return Each::of([](T a, T b) { return a | b; });
    default: return on_numbers<Each, T>(op);
  }
}

// IEEE 754 fixes the result of each of these, so the C library's is the same everywhere.
template <class Each, class T>
typename Each::Function on_floats(Op op) {
  switch (op) {
    case Op::sqrt: return Each::of([](T a) { return std::sqrt(a); });
    case Op::floor: return Each::of([](T a) { return std::floor(a); });
    case Op::ceil: return Each::of([](T a) { return std::ceil(a); });
    case Op::trunc: return Each::of([](T a) { return std::trunc(a); });
    case Op::round: return Each::of([](T a) { return std::nearbyint(a); });
    case Op::isnan: return Each::of([](T a) { return std::isnan(a); });
    case Op::detach: return Each::of([](T a) { return a; });
    case Op::with_gradient: return Each::of([](T a, T /*surrogate*/) { return a; });
    case Op::fma: return Each::of([](T a, T b, T c) { return std::fma(a, b, c); });
    default: return on_numbers<Each, T>(op);
  }
}

template <class Each>
typename Each::Function on_bytes(Op op) {
  using T = std::uint32_t;
  switch (op) {
    case Op::dot4_i8: return Each::of([](T a, T b) { return exact::dot4<std::int8_t, std::int8_t>(a, b); });
    case Op::dot4_u8: return Each::of([](T a, T b) { return exact::dot4<std::uint8_t, std::uint8_t>(a, b); });
    case Op::dot4_u8_i8: return Each::of([](T a, T b) { return exact::dot4<std::uint8_t, std::int8_t>(a, b); });
    default: return on_integers<Each, T>(op);
  }
}

template <class Each>
typename Each::Function on_bools(Op op) {
  using T = std::uint8_t;
  switch (op) {
    case Op::logical_not: return Each::of([](T a) -> T { return a ^ 1; });
    case Op::logical_and:
    case Op::bit_and: return Each::of([](T a, T b) -> T { return a & b; });
    case Op::logical_or:
    case Op::bit_or: return Each::of([](T a, T b) -> T { return a | b; });
    case Op::ne:
    case Op::bit_xor: return Each::of([](T a, T b) -> T { return a ^ b; });
    case Op::eq: return Each::of([](T a, T b) -> T { return a ^ b ^ 1; });
    default: return {};
  }
}

/// What only moves bits does so as integers, which keeps a NaN's.
template <class Each, class T>
typename Each::Function on_bits(Op op) {
  if (op == Op::select) return Each::of([](std::uint8_t condition, T a, T b) { return condition != 0 ? a : b; });
  return Each::of([](T a) { return a; });
}

template <class Each>
typename Each::Function moving(Op op, DType type) {
  switch (size_of(type)) {
    case 1: return on_bits<Each, std::uint8_t>(op);
    case 2: return on_bits<Each, std::uint16_t>(op);
    case 4: return on_bits<Each, std::uint32_t>(op);
    default: return on_bits<Each, std::uint64_t>(op);
  }
}

template <class Each>
typename Each::Function computing(Op op, DType type) {
  switch (type) {
    case DType::boolean: return on_bools<Each>(op);
    case DType::i32: return on_integers<Each, std::int32_t>(op);
    case DType::u32: return on_bytes<Each>(op);
    case DType::i64: return on_integers<Each, std::int64_t>(op);
    case DType::u64: return on_integers<Each, std::uint64_t>(op);
    case DType::f32: return on_floats<Each, float>(op);
    case DType::f64: return on_floats<Each, double>(op);
    default: return {};
  }
}
// clang-format on

template <class Each>
typename Each::Function casting(DType to, DType from) {
  return visit_type(to, [from]<class To>(To) {
    return visit_type(from, []<class From>(From) { return Each::of([](From a) { return cast_to<To>(a); }); });
  });
}

/// The arguments are those of `lane_function`.
template <class Each>
typename Each::Function choose(Op op, DType result, DType operand) {
  if (op == Op::cast || (op == Op::bitcast && result == boolean)) return casting<Each>(result, operand);
  if (op == Op::select || op == Op::bitcast) return moving<Each>(op, result);
  if (const auto function = computing<Each>(op, operand)) return function;
  bug("`" + std::string(info(op).name) + "` is not an exact operation on " + std::string(name_of(operand)));
}

}  // namespace kiln::ir::lane_operations
