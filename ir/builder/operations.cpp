// The operators and functions of <kiln/expr.h>.

#include <array>

#include "ir/builder/call.h"

namespace kiln {

using detail::Build;
using detail::Call;
using ir::Op;

namespace {

template <class... Rest>
Expr apply(Op op, const Operand& first, const Rest&... rest) {
  return Call(Build::where(first)).operation(op, std::array{Build::value(first), Build::value(rest)...});
}

Expr atomic(Op op, const Element& element, const std::vector<Expr>& operands, const Site& site) {
  Call call(Build::where(site));
  const ir::Expr load = call.take_load(element);
  std::vector<ir::Expr> values;
  values.reserve(operands.size());
  for (const Expr& operand : operands) values.push_back(call.typed(operand, load->type));
  return call.effect(ir::atomic(op, load->symbol, load->args, values, call.span()), site);
}

Expr collective(Op op, const Operand& x, const Operand& from, std::uint32_t run, const Site& site) {
  Call call(Build::where(site));
  std::vector<ir::Expr> args = {call.typed(Build::value(x))};
  if (op == Op::workgroup_shuffle) args.push_back(call.typed(Build::value(from), u32));
  return call.effect(ir::collective(op, std::move(args), run, call.span()), site);
}

}  // namespace

Expr operator-(const Operand& x) { return apply(Op::neg, x); }
Expr operator!(const Operand& x) { return apply(Op::logical_not, x); }
Expr operator~(const Operand& x) { return apply(Op::bit_not, x); }
Expr operator*(const Operand& a, const Operand& b) { return apply(Op::mul, a, b); }
Expr operator/(const Operand& a, const Operand& b) { return apply(Op::div, a, b); }
Expr operator%(const Operand& a, const Operand& b) { return apply(Op::rem, a, b); }
Expr operator+(const Operand& a, const Operand& b) { return apply(Op::add, a, b); }
Expr operator-(const Operand& a, const Operand& b) { return apply(Op::sub, a, b); }
Expr operator<<(const Operand& a, const Operand& b) { return apply(Op::shl, a, b); }
Expr operator>>(const Operand& a, const Operand& b) { return apply(Op::shr, a, b); }
Expr operator&(const Operand& a, const Operand& b) { return apply(Op::bit_and, a, b); }
Expr operator^(const Operand& a, const Operand& b) { return apply(Op::bit_xor, a, b); }
Expr operator|(const Operand& a, const Operand& b) { return apply(Op::bit_or, a, b); }
Expr operator==(const Operand& a, const Operand& b) { return apply(Op::eq, a, b); }
Expr operator!=(const Operand& a, const Operand& b) { return apply(Op::ne, a, b); }
Expr operator<(const Operand& a, const Operand& b) { return apply(Op::lt, a, b); }
Expr operator<=(const Operand& a, const Operand& b) { return apply(Op::le, a, b); }
Expr operator>(const Operand& a, const Operand& b) { return apply(Op::gt, a, b); }
Expr operator>=(const Operand& a, const Operand& b) { return apply(Op::ge, a, b); }
Expr operator&&(const Operand& a, const Operand& b) { return apply(Op::logical_and, a, b); }
Expr operator||(const Operand& a, const Operand& b) { return apply(Op::logical_or, a, b); }
Expr select(const Operand& condition, const Operand& a, const Operand& b) {
  return apply(Op::select, condition, a, b);
}

Expr cast(DType type, const Operand& x) {
  return Call(Build::where(x)).conversion(Op::cast, type, Build::value(x));
}
Expr bitcast(DType type, const Operand& x) {
  return Call(Build::where(x)).conversion(Op::bitcast, type, Build::value(x));
}

Expr ceil_div(const Operand& a, const Operand& b) { return apply(Op::ceil_div, a, b); }
Expr popcount(const Operand& x) { return apply(Op::popcount, x); }
Expr clz(const Operand& x) { return apply(Op::clz, x); }
Expr mul_hi(const Operand& a, const Operand& b) { return apply(Op::mul_hi, a, b); }
Expr dot4_i8(const Operand& a, const Operand& b) { return apply(Op::dot4_i8, a, b); }
Expr dot4_u8(const Operand& a, const Operand& b) { return apply(Op::dot4_u8, a, b); }
Expr dot4_u8_i8(const Operand& a, const Operand& b) { return apply(Op::dot4_u8_i8, a, b); }
Expr min(const Operand& a, const Operand& b) { return apply(Op::min, a, b); }
Expr max(const Operand& a, const Operand& b) { return apply(Op::max, a, b); }
Expr clamp(const Operand& x, const Operand& lo, const Operand& hi) { return apply(Op::clamp, x, lo, hi); }
Expr abs(const Operand& x) { return apply(Op::abs, x); }
Expr sqrt(const Operand& x) { return apply(Op::sqrt, x); }
Expr fma(const Operand& a, const Operand& b, const Operand& c) { return apply(Op::fma, a, b, c); }
Expr floor(const Operand& x) { return apply(Op::floor, x); }
Expr ceil(const Operand& x) { return apply(Op::ceil, x); }
Expr trunc(const Operand& x) { return apply(Op::trunc, x); }
Expr round(const Operand& x) { return apply(Op::round, x); }
Expr isnan(const Operand& x) { return apply(Op::isnan, x); }
Expr detach(const Operand& x) { return apply(Op::detach, x); }
Expr with_gradient(const Operand& value, const Operand& surrogate) {
  return apply(Op::with_gradient, value, surrogate);
}

Expr exp(const Operand& x) { return apply(Op::exp, x); }
Expr exp2(const Operand& x) { return apply(Op::exp2, x); }
Expr expm1(const Operand& x) { return apply(Op::expm1, x); }
Expr log(const Operand& x) { return apply(Op::log, x); }
Expr log2(const Operand& x) { return apply(Op::log2, x); }
Expr log1p(const Operand& x) { return apply(Op::log1p, x); }
Expr sin(const Operand& x) { return apply(Op::sin, x); }
Expr cos(const Operand& x) { return apply(Op::cos, x); }
Expr tanh(const Operand& x) { return apply(Op::tanh, x); }
Expr erf(const Operand& x) { return apply(Op::erf, x); }
Expr pow(const Operand& x, const Operand& y) { return apply(Op::pow, x, y); }
Expr rsqrt(const Operand& x) { return apply(Op::rsqrt, x); }

Expr atomic_add(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_add, element, {Build::value(value)}, site);
}
Expr atomic_min(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_min, element, {Build::value(value)}, site);
}
Expr atomic_max(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_max, element, {Build::value(value)}, site);
}
Expr atomic_and(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_and, element, {Build::value(value)}, site);
}
Expr atomic_or(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_or, element, {Build::value(value)}, site);
}
Expr atomic_xor(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_xor, element, {Build::value(value)}, site);
}
Expr atomic_exchange(const Element& element, const Operand& value, const Site& site) {
  return atomic(Op::atomic_exchange, element, {Build::value(value)}, site);
}
Expr atomic_compare_exchange(const Element& element, const Operand& expected, const Operand& value,
                             const Site& site) {
  return atomic(Op::atomic_compare_exchange, element, {Build::value(expected), Build::value(value)}, site);
}

Expr workgroup_sum(const Operand& x, std::uint32_t run, const Site& site) {
  return collective(Op::workgroup_sum, x, {}, run, site);
}
Expr workgroup_min(const Operand& x, std::uint32_t run, const Site& site) {
  return collective(Op::workgroup_min, x, {}, run, site);
}
Expr workgroup_max(const Operand& x, std::uint32_t run, const Site& site) {
  return collective(Op::workgroup_max, x, {}, run, site);
}
Expr workgroup_scan(const Operand& x, std::uint32_t run, const Site& site) {
  return collective(Op::workgroup_scan, x, {}, run, site);
}
Expr workgroup_shuffle(const Operand& x, const Operand& from, std::uint32_t run, const Site& site) {
  return collective(Op::workgroup_shuffle, x, from, run, site);
}

}  // namespace kiln
