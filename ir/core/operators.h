#pragma once

// C++ operators on internal expressions, for passes and math definitions. They build a graph and emit
// nothing; Emitter::atom turns the graph into `let`s. A C++ number takes the type of the other operand.

#include <type_traits>
#include <utility>

#include "ir/core/expr.h"

namespace kiln::ir {

/// An expression, or a C++ number that has yet to take a type.
class Operand {
 public:
  Operand(Expr expr) : expr_(std::move(expr)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number) {}

  const Expr& expr() const { return expr_; }
  Expr as(DType type) const { return expr_ ? expr_ : constant(type, number_); }

 private:
  Expr expr_;
  Scalar number_;
};

/// Applies `op` to operands of one type, of which at least one is an expression.
Expr call(Op op, std::initializer_list<Operand> operands);

inline Expr operator+(const Operand& a, const Operand& b) { return call(Op::add, {a, b}); }
inline Expr operator-(const Operand& a, const Operand& b) { return call(Op::sub, {a, b}); }
inline Expr operator*(const Operand& a, const Operand& b) { return call(Op::mul, {a, b}); }
inline Expr operator/(const Operand& a, const Operand& b) { return call(Op::div, {a, b}); }
inline Expr operator%(const Operand& a, const Operand& b) { return call(Op::rem, {a, b}); }
inline Expr operator<<(const Operand& a, const Operand& b) { return call(Op::shl, {a, b}); }
inline Expr operator>>(const Operand& a, const Operand& b) { return call(Op::shr, {a, b}); }
inline Expr operator&(const Operand& a, const Operand& b) { return call(Op::bit_and, {a, b}); }
inline Expr operator|(const Operand& a, const Operand& b) { return call(Op::bit_or, {a, b}); }
inline Expr operator^(const Operand& a, const Operand& b) { return call(Op::bit_xor, {a, b}); }
inline Expr operator<(const Operand& a, const Operand& b) { return call(Op::lt, {a, b}); }
inline Expr operator<=(const Operand& a, const Operand& b) { return call(Op::le, {a, b}); }
inline Expr operator>(const Operand& a, const Operand& b) { return call(Op::gt, {a, b}); }
inline Expr operator>=(const Operand& a, const Operand& b) { return call(Op::ge, {a, b}); }
inline Expr operator-(const Expr& a) { return apply(Op::neg, {a}); }
inline Expr operator~(const Expr& a) { return apply(Op::bit_not, {a}); }
// `!e`, `==` and `!=` would read as questions about the handle, so these three have names.
inline Expr logical_not(const Expr& a) { return apply(Op::logical_not, {a}); }
inline Expr eq(const Operand& a, const Operand& b) { return call(Op::eq, {a, b}); }
inline Expr ne(const Operand& a, const Operand& b) { return call(Op::ne, {a, b}); }

inline Expr min(const Operand& a, const Operand& b) { return call(Op::min, {a, b}); }
inline Expr max(const Operand& a, const Operand& b) { return call(Op::max, {a, b}); }
inline Expr fma(const Operand& a, const Operand& b, const Operand& c) { return call(Op::fma, {a, b, c}); }
Expr select(const Expr& condition, const Operand& a, const Operand& b);
/// Both give `value` itself where it has that type already.
Expr cast(DType type, const Expr& value);
Expr bitcast(DType type, const Expr& value);

/// The unsigned integer type that is as wide as an arithmetic type.
inline DType word_for(DType type) { return size_of(type) == 8 ? u64 : u32; }
inline unsigned width_of(DType type) { return 8 * static_cast<unsigned>(size_of(type)); }

}  // namespace kiln::ir
