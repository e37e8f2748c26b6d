#include "ir/lanes.h"

#include <cstring>
#include <string>

#include "ir/casts.h"
#include "ir/exact.h"
#include "ir/messages.h"

namespace kiln::ir {

namespace {

template <class T>
T lane(const std::byte* values, std::size_t i) {
  // A lane whose result nobody wants may hold any bits, which a C++ `bool` may not.
  std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> value;
  std::memcpy(&value, values + i * sizeof(T), sizeof(T));
  return static_cast<T>(value);
}

template <class F, class A, class B = void, class C = void>
void loop(std::byte* out, const std::byte* a, const std::byte* b, const std::byte* c, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const auto value = [&] {
      if constexpr (std::is_void_v<B>) {
        return F{}(lane<A>(a, i));
      } else if constexpr (std::is_void_v<C>) {
        return F{}(lane<A>(a, i), lane<B>(b, i));
      } else {
        return F{}(lane<A>(a, i), lane<B>(b, i), lane<C>(c, i));
      }
    }();
    std::memcpy(out + i * sizeof value, &value, sizeof value);
  }
}

/// The loop over a lambda that captures nothing.
template <class F>
LaneFunction each(F /*lambda*/) {
  return []<class R, class... Args>(R (F::*)(Args...) const) -> LaneFunction {
    return &loop<F, Args...>;
  }(&F::operator());
}

// clang-format off
template <class T>
LaneFunction on_numbers(Op op) {
  switch (op) {
    case Op::neg: return each([](T a) { return exact::neg(a); });
    case Op::abs: return each([](T a) { return exact::abs(a); });
    case Op::add: return each([](T a, T b) { return exact::add(a, b); });
    case Op::sub: return each([](T a, T b) { return exact::sub(a, b); });
    case Op::mul: return each([](T a, T b) { return exact::mul(a, b); });
    case Op::div: return each([](T a, T b) { return exact::div(a, b); });
    case Op::min: return each([](T a, T b) { return exact::min(a, b); });
    case Op::max: return each([](T a, T b) { return exact::max(a, b); });
    case Op::clamp: return each([](T x, T lo, T hi) { return exact::clamp(x, lo, hi); });
    case Op::eq: return each([](T a, T b) { return a == b; });
    case Op::ne: return each([](T a, T b) { return a != b; });
    case Op::lt: return each([](T a, T b) { return a < b; });
    case Op::le: return each([](T a, T b) { return a <= b; });
    case Op::gt: return each([](T a, T b) { return a > b; });
    case Op::ge: return each([](T a, T b) { return a >= b; });
    default: return nullptr;
  }
}

template <class T>
LaneFunction on_integers(Op op) {
  switch (op) {
    case Op::bit_not: return each([](T a) { return ~a; });
    case Op::popcount: return each([](T a) { return exact::popcount(a); });
    case Op::clz: return each([](T a) { return exact::clz(a); });
    case Op::rem: return each([](T a, T b) { return exact::rem(a, b); });
    case Op::ceil_div: return each([](T a, T b) { return exact::ceil_div(a, b); });
    case Op::mul_hi: return each([](T a, T b) { return exact::mul_hi(a, b); });
    case Op::shl: return each([](T a, T b) { return exact::shl(a, b); });
    case Op::shr: return each([](T a, T b) { return exact::shr(a, b); });
    case Op::bit_and: return each([](T a, T b) { return a & b; });
    case Op::bit_xor: return each([](T a, T b) { return a ^ b; });
    case Op::bit_or: return each([](T a, T b) { return a | b; });
    default: return on_numbers<T>(op);
  }
}

// IEEE 754 fixes the result of each of these, so the C library's is the same everywhere.
template <class T>
LaneFunction on_floats(Op op) {
  switch (op) {
    case Op::sqrt: return each([](T a) { return std::sqrt(a); });
    case Op::floor: return each([](T a) { return std::floor(a); });
    case Op::ceil: return each([](T a) { return std::ceil(a); });
    case Op::trunc: return each([](T a) { return std::trunc(a); });
    case Op::round: return each([](T a) { return std::nearbyint(a); });
    case Op::isnan: return each([](T a) { return std::isnan(a); });
    case Op::fma: return each([](T a, T b, T c) { return std::fma(a, b, c); });
    default: return on_numbers<T>(op);
  }
}

LaneFunction on_bools(Op op) {
  using T = std::uint8_t;
  switch (op) {
    case Op::logical_not: return each([](T a) -> T { return a ^ 1; });
    case Op::logical_and:
    case Op::bit_and: return each([](T a, T b) -> T { return a & b; });
    case Op::logical_or:
    case Op::bit_or: return each([](T a, T b) -> T { return a | b; });
    case Op::ne:
    case Op::bit_xor: return each([](T a, T b) -> T { return a ^ b; });
    case Op::eq: return each([](T a, T b) -> T { return a ^ b ^ 1; });
    default: return nullptr;
  }
}

/// What only moves bits does so as integers, which keeps a NaN's.
template <class T>
LaneFunction on_bits(Op op) {
  if (op == Op::select) return each([](std::uint8_t condition, T a, T b) { return condition != 0 ? a : b; });
  return each([](T a) { return a; });
}

LaneFunction moving(Op op, DType type) {
  switch (size_of(type)) {
    case 1: return on_bits<std::uint8_t>(op);
    case 2: return on_bits<std::uint16_t>(op);
    case 4: return on_bits<std::uint32_t>(op);
    default: return on_bits<std::uint64_t>(op);
  }
}

LaneFunction computing(Op op, DType type) {
  switch (type) {
    case DType::boolean: return on_bools(op);
    case DType::i32: return on_integers<std::int32_t>(op);
    case DType::u32: return on_integers<std::uint32_t>(op);
    case DType::i64: return on_integers<std::int64_t>(op);
    case DType::u64: return on_integers<std::uint64_t>(op);
    case DType::f32: return on_floats<float>(op);
    case DType::f64: return on_floats<double>(op);
    default: return nullptr;
  }
}
// clang-format on

LaneFunction casting(DType to, DType from) {
  return visit_type(to, [from]<class To>(To) {
    return visit_type(from, []<class From>(From) { return each([](From a) { return cast_to<To>(a); }); });
  });
}

}  // namespace

LaneFunction lane_function(Op op, DType result, DType operand) {
  if (op == Op::cast || (op == Op::bitcast && result == boolean)) return casting(result, operand);
  if (op == Op::select || op == Op::bitcast) return moving(op, result);
  if (const LaneFunction function = computing(op, operand)) return function;
  bug("`" + std::string(info(op).name) + "` is not an exact operation on " + std::string(name_of(operand)));
}

}  // namespace kiln::ir
