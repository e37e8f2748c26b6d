// The functions of <kiln/graph_ops.h> that are more than a call.

#include <algorithm>
#include <array>

#include "ir/builder/reflection.h"
#include "ir/support/float_mode.h"
#include "ops/graph/recording.h"

namespace kiln {

using graph::Access;

namespace {

Value apply(std::string_view op, const ValueOperand& a, const ValueOperand& b) {
  return call(op, {Access::value(a), Access::value(b)}, {}, Access::where(a));
}

bool is_comparison(std::string_view op) {
  return std::ranges::count(std::array{"eq", "ne", "lt", "le", "gt", "ge"}, op) > 0;
}

/// As in PyTorch, arithmetic on a 16-bit float keeps the number in f32 and rounds the result, and a
/// comparison rounds the number.
Value apply_number(std::string_view op, const ValueOperand& operand, Scalar number, bool number_is_first) {
  const ir::DefaultFloatMode mode;
  const detail::Where where = Access::where(operand);
  Value x = Access::value(operand);
  graph::Recording& recording = Access::recording(x, where);
  const DType type = x.dtype();
  if (is_float(type) && size_of(type) == 2 && number.type() != boolean) {
    const Scalar rounded = number.cast(type);
    if (is_comparison(op)) {
      number = rounded;
    } else if (rounded.to_double() != number.to_double()) {
      x = cast(f32, x, where);
    }
  }
  const Value y = Access::value(recording, recording.constant(x.dtype(), number, {}, where));
  const Value result = call(op, number_is_first ? std::vector{y, x} : std::vector{x, y}, {}, where);
  return x.dtype() == type ? result : cast(type, result, where);
}

Value apply(std::string_view op, const ValueOperand& a, Scalar b) { return apply_number(op, a, b, false); }
Value apply(std::string_view op, Scalar a, const ValueOperand& b) { return apply_number(op, b, a, true); }

}  // namespace

Value operator-(const ValueOperand& x) { return call("neg", {Access::value(x)}, {}, Access::where(x)); }
Value operator+(const ValueOperand& a, const ValueOperand& b) { return apply("add", a, b); }
Value operator+(const ValueOperand& a, Scalar b) { return apply("add", a, b); }
Value operator+(Scalar a, const ValueOperand& b) { return apply("add", a, b); }
Value operator-(const ValueOperand& a, const ValueOperand& b) { return apply("sub", a, b); }
Value operator-(const ValueOperand& a, Scalar b) { return apply("sub", a, b); }
Value operator-(Scalar a, const ValueOperand& b) { return apply("sub", a, b); }
Value operator*(const ValueOperand& a, const ValueOperand& b) { return apply("mul", a, b); }
Value operator*(const ValueOperand& a, Scalar b) { return apply("mul", a, b); }
Value operator*(Scalar a, const ValueOperand& b) { return apply("mul", a, b); }
Value operator/(const ValueOperand& a, const ValueOperand& b) { return apply("div", a, b); }
Value operator/(const ValueOperand& a, Scalar b) { return apply("div", a, b); }
Value operator/(Scalar a, const ValueOperand& b) { return apply("div", a, b); }
Value operator==(const ValueOperand& a, const ValueOperand& b) { return apply("eq", a, b); }
Value operator==(const ValueOperand& a, Scalar b) { return apply("eq", a, b); }
Value operator==(Scalar a, const ValueOperand& b) { return apply("eq", a, b); }
Value operator!=(const ValueOperand& a, const ValueOperand& b) { return apply("ne", a, b); }
Value operator!=(const ValueOperand& a, Scalar b) { return apply("ne", a, b); }
Value operator!=(Scalar a, const ValueOperand& b) { return apply("ne", a, b); }
Value operator<(const ValueOperand& a, const ValueOperand& b) { return apply("lt", a, b); }
Value operator<(const ValueOperand& a, Scalar b) { return apply("lt", a, b); }
Value operator<(Scalar a, const ValueOperand& b) { return apply("lt", a, b); }
Value operator<=(const ValueOperand& a, const ValueOperand& b) { return apply("le", a, b); }
Value operator<=(const ValueOperand& a, Scalar b) { return apply("le", a, b); }
Value operator<=(Scalar a, const ValueOperand& b) { return apply("le", a, b); }
Value operator>(const ValueOperand& a, const ValueOperand& b) { return apply("gt", a, b); }
Value operator>(const ValueOperand& a, Scalar b) { return apply("gt", a, b); }
Value operator>(Scalar a, const ValueOperand& b) { return apply("gt", a, b); }
Value operator>=(const ValueOperand& a, const ValueOperand& b) { return apply("ge", a, b); }
Value operator>=(const ValueOperand& a, Scalar b) { return apply("ge", a, b); }
Value operator>=(Scalar a, const ValueOperand& b) { return apply("ge", a, b); }

Value max(const Value& a, Scalar b, const Site& site) { return apply("max", {a, detail::where_of(site)}, b); }
Value min(const Value& a, Scalar b, const Site& site) { return apply("min", {a, detail::where_of(site)}, b); }
Value pow(const Value& a, Scalar b, const Site& site) { return apply("pow", {a, detail::where_of(site)}, b); }

Value cast(DType type, const Value& x, const Site& site) {
  graph::expect_dtype(type, detail::where_of(site));
  return call("cast", {x}, {{"dtype", std::string(name_of(type))}}, site);
}

Value concat(const std::vector<Value>& parts, int axis, const Site& site) {
  const detail::Where where = detail::where_of(site);
  if (parts.empty()) return call("concat", parts, {{"axis", axis}}, site);
  if (parts.size() == 1) {
    parts[0].dim(axis, site);
    return reshape(parts[0], parts[0].shape(site), site);
  }
  graph::Recording& recording = Access::recording(parts[0], where);
  std::vector<graph::NodeId> nodes;
  nodes.reserve(parts.size());
  for (const Value& part : parts) nodes.push_back(Access::node(recording, part, where));
  return Access::value(recording, recording.concat(nodes, axis, where));
}

}  // namespace kiln
