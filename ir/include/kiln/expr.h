#pragma once

// Values in a program that is being built, and the operations on them. See <kiln/builder.h>.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <kiln/dtype.h>
#include <kiln/scalar.h>

namespace kiln {

namespace detail {
struct Build;
struct ExprState;
struct Storage;
class Recorder;

template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= 8;
}  // namespace detail

/// The place of a call in the caller's C++. Leave such an argument to its default, or take one in a helper of
/// your own and pass it on, so that errors and faults point at the helper's caller.
class Site {
 public:
  Site(std::source_location where = std::source_location::current()) : where_(where) {}
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

 private:
  friend struct detail::Build;
  std::source_location where_;
  // A default argument lives until its C++ statement ends, which tells the builder where that is.
  mutable std::shared_ptr<detail::Recorder> recorder_;
  mutable bool has_effect_ = false;
};

class Var;

/// An immutable value. What it reads from a variable or an array is what that held when the Expr was made.
/// It may be used until the block in which it was made ends. Assigning to an Expr only rebinds the C++ name.
/// C++ cannot branch on one, since it is known only when the kernel runs: use k.if_ or select.
class Expr {
 public:
  /// No value: assign one before use.
  Expr() = default;
  /// A literal, which takes the type that its context needs and must fit it.
  template <detail::Number T>
  Expr(T number) : Expr(literal(number)) {}
  /// A constant of the scalar's own type.
  Expr(Scalar value);
  /// The variable's present value.
  Expr(const Var& variable, const Site& site = {});

  Expr(const Expr&) = default;
  Expr(Expr&&) noexcept = default;
  Expr& operator=(const Expr&) & = default;
  Expr& operator=(Expr&&) & noexcept = default;
  ~Expr() = default;

  /// For a literal, the type that it takes with no context.
  DType type() const;
  /// The value, if it is a literal, a constant, or integer arithmetic on constants that does not wrap.
  std::optional<Scalar> constant() const;
  /// As `.kir` text, abridged if it is long.
  std::string to_string() const;

 private:
  friend struct detail::Build;
  static Expr literal(Scalar number);
  std::shared_ptr<const detail::ExprState> state_;
};

/// An argument: an Expr, a variable or a C++ number, with the place where it was written.
class Operand {
 public:
  /// One that was left out.
  Operand() = default;
  Operand(Expr value, std::source_location where = std::source_location::current())
      : value_(std::move(value)), where_(where) {}
  Operand(const Var& variable, std::source_location where = std::source_location::current())
      : value_(variable, where), where_(where) {}
  template <detail::Number T>
  Operand(T number, std::source_location where = std::source_location::current())
      : value_(number), where_(where) {}

 private:
  friend struct detail::Build;
  Expr value_;
  std::optional<std::source_location> where_;
};

/// A variable. It cannot be copied: `Expr old = v;` takes its value, and `const Var&` passes it.
class Var {
 public:
  Var(Var&&) noexcept = default;
  Var(const Var&) = delete;  // To keep the value, write `Expr old = v;` or use k.let.
  Var& operator=(const Var&) && = delete;
  ~Var() = default;

  DType type() const;

  void operator=(const Operand& value) const&;
  void operator+=(const Operand& value) const;
  void operator-=(const Operand& value) const;
  void operator*=(const Operand& value) const;
  void operator/=(const Operand& value) const;
  void operator%=(const Operand& value) const;
  void operator&=(const Operand& value) const;
  void operator|=(const Operand& value) const;
  void operator^=(const Operand& value) const;
  void operator<<=(const Operand& value) const;
  void operator>>=(const Operand& value) const;

 private:
  friend struct detail::Build;
  Var() = default;
  std::shared_ptr<const detail::Storage> storage_;
};

/// What `a(i)` gives: the element's value, or in `a(i) = x` the place of a store.
class Element : public Expr {
 public:
  Element(const Element&) = default;
  ~Element() = default;

  void operator=(const Element&) & = delete;  // Store with `a(i) = x`; to rebind, declare `Expr x = a(i);`.
  void operator=(const Operand&) & = delete;  // Store with `a(i) = x`; to rebind, declare `Expr x = a(i);`.
  void operator=(const Operand& value) &&;
  void operator+=(const Operand& value) &&;
  void operator-=(const Operand& value) &&;
  void operator*=(const Operand& value) &&;
  void operator/=(const Operand& value) &&;
  void operator%=(const Operand& value) &&;
  void operator&=(const Operand& value) &&;
  void operator|=(const Operand& value) &&;
  void operator^=(const Operand& value) &&;
  void operator<<=(const Operand& value) &&;
  void operator>>=(const Operand& value) &&;

 private:
  friend struct detail::Build;
  explicit Element(Expr load) : Expr(std::move(load)) {}
};

/// Dimensions, strides or indices: {rows, 4}. Each is of any 32- or 64-bit integer type.
using Dims = std::vector<Expr>;

/// A buffer, a view, or a shared or private array. Copies name the same memory.
class Array {
 public:
  DType type() const;
  const Dims& shape() const;

  /// One index for each dimension: `a()`, `a(i)`, `a(i, j)`.
  Element operator()(const Operand& i0 = {}, const Operand& i1 = {}, const Operand& i2 = {},
                     const Operand& i3 = {}, const Operand& i4 = {}, const Operand& i5 = {},
                     const Operand& i6 = {}, const Operand& i7 = {}, const Site& site = {}) const;
  /// The same, for code that works at any rank.
  Element at(const Dims& indices, const Site& site = {}) const;

  Array(const Array&) = default;
  Array& operator=(const Array&) & = default;
  ~Array() = default;

 private:
  friend struct detail::Build;
  Array() = default;
  std::shared_ptr<const detail::Storage> storage_;
};

// The operands of an operation share one type, and nothing converts implicitly.

Expr operator-(const Operand& x);
Expr operator!(const Operand& x);
Expr operator~(const Operand& x);
Expr operator*(const Operand& a, const Operand& b);
Expr operator/(const Operand& a, const Operand& b);
Expr operator%(const Operand& a, const Operand& b);
Expr operator+(const Operand& a, const Operand& b);
Expr operator-(const Operand& a, const Operand& b);
Expr operator<<(const Operand& a, const Operand& b);
Expr operator>>(const Operand& a, const Operand& b);
Expr operator&(const Operand& a, const Operand& b);
Expr operator^(const Operand& a, const Operand& b);
Expr operator|(const Operand& a, const Operand& b);
Expr operator==(const Operand& a, const Operand& b);
Expr operator!=(const Operand& a, const Operand& b);
Expr operator<(const Operand& a, const Operand& b);
Expr operator<=(const Operand& a, const Operand& b);
Expr operator>(const Operand& a, const Operand& b);
Expr operator>=(const Operand& a, const Operand& b);

// These three load only what they need, so `select(i < n, a(i), 0)` is in bounds.
Expr operator&&(const Operand& a, const Operand& b);
Expr operator||(const Operand& a, const Operand& b);
Expr select(const Operand& condition, const Operand& a, const Operand& b);

/// A literal converts from its exact value, so `cast(f64, 0.1)` is a typed constant.
Expr cast(DType type, const Operand& x);
Expr bitcast(DType type, const Operand& x);

Expr ceil_div(const Operand& a, const Operand& b);
Expr popcount(const Operand& x);
Expr clz(const Operand& x);
Expr mul_hi(const Operand& a, const Operand& b);
/// The sum of the products of two u32s' four bytes, as an i32. The bytes are signed, unsigned, or unsigned in
/// `a` and signed in `b`.
Expr dot4_i8(const Operand& a, const Operand& b);
Expr dot4_u8(const Operand& a, const Operand& b);
Expr dot4_u8_i8(const Operand& a, const Operand& b);
Expr min(const Operand& a, const Operand& b);
Expr max(const Operand& a, const Operand& b);
Expr clamp(const Operand& x, const Operand& lo, const Operand& hi);
Expr abs(const Operand& x);
Expr sqrt(const Operand& x);
Expr fma(const Operand& a, const Operand& b, const Operand& c);
Expr floor(const Operand& x);
Expr ceil(const Operand& x);
Expr trunc(const Operand& x);
Expr round(const Operand& x);
Expr isnan(const Operand& x);

/// `x`, through which no gradient passes.
Expr detach(const Operand& x);
/// `value`, whose gradient is that of `surrogate`: `with_gradient(round(x), x)`.
Expr with_gradient(const Operand& value, const Operand& surrogate);

Expr exp(const Operand& x);
Expr exp2(const Operand& x);
Expr expm1(const Operand& x);
Expr log(const Operand& x);
Expr log2(const Operand& x);
Expr log1p(const Operand& x);
Expr sin(const Operand& x);
Expr cos(const Operand& x);
Expr tanh(const Operand& x);
Expr erf(const Operand& x);
Expr pow(const Operand& x, const Operand& y);
Expr rsqrt(const Operand& x);

// Each of the following runs once, where it is called, however often its result is used. Within one C++
// statement they run left to right, ahead of its loads. An atomic gives the old value.

Expr atomic_add(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_min(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_max(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_and(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_or(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_xor(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_exchange(const Element& element, const Operand& value, const Site& site = {});
Expr atomic_compare_exchange(const Element& element, const Operand& expected, const Operand& value,
                             const Site& site = {});

// `run` is a power of two that divides the workgroup size, or 0 for the whole workgroup. To combine a
// constant, name it first with k.let.
Expr workgroup_sum(const Operand& x, std::uint32_t run = 0, const Site& site = {});
Expr workgroup_min(const Operand& x, std::uint32_t run = 0, const Site& site = {});
Expr workgroup_max(const Operand& x, std::uint32_t run = 0, const Site& site = {});
Expr workgroup_scan(const Operand& x, std::uint32_t run = 0, const Site& site = {});
Expr workgroup_shuffle(const Operand& x, const Operand& from, std::uint32_t run = 0, const Site& site = {});

}  // namespace kiln
