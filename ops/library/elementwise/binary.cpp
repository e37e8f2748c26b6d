// The arithmetic of two operands, whose backwards are derived from these expressions; comparisons; `where`.

#include <limits>

#include <kiln/pointwise.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using X = const Expr&;
using Values = std::vector<float>;
using Elements = const std::map<std::string, Expr>&;

/// A column against a row, so that both gradients are sums. Each op's `lhs` and `rhs` tie once.
Fixture crossed(const Values& out, const Values& grad_lhs, const Values& grad_rhs) {
  return {.inputs = {{"lhs", floats({2, 4}, {2, 1})},
                     {"rhs", floats({1, 2, 8})},
                     {"grad_out", floats({1, 2, 3, 4, 5, 6}, {2, 3})}},
          .expected = {{"out", floats(out, {2, 3})},
                       {"grad_lhs", floats(grad_lhs, {2, 1})},
                       {"grad_rhs", floats(grad_rhs)}}};
}

/// Zeros and NaN, element by element.
Fixture edges(const Values& out, const Values& grad_lhs, const Values& grad_rhs) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  return {.inputs = {{"lhs", floats({0, 0, 0, nan})},
                     {"rhs", floats({0, 2, -1, 1})},
                     {"grad_out", floats({2, 2, 2, 2})}},
          .expected = {{"out", floats(out)}, {"grad_lhs", floats(grad_lhs)}, {"grad_rhs", floats(grad_rhs)}}};
}

/// By squaring, so it wraps. A negative power is the truncated quotient.
Expr integer_power(X base, X exponent) {
  const int bits = 8 * static_cast<int>(size_of(base.type()));
  Expr result = cast(base.type(), 1);
  Expr square = base;
  for (int bit = 0; bit < bits; ++bit) {
    result = select((exponent >> bit & 1) != 0, result * square, result);
    square = square * square;
  }
  return is_signed(base.type()) ? select(exponent < 0 && abs(base) != 1, 0, result) : result;
}

Pointwise arithmetic(const std::string& id, const std::string& summary, const Formula& formula) {
  return pointwise(id, summary, formula).integers(formula);
}

/// `holds` is the result for a pair that is less, equal, greater, and has a NaN.
OpDef comparison(const std::string& id, const std::string& sign,
                 Expr (*compare)(const Operand&, const Operand&), const Values& holds) {
  const auto formula = [compare](X lhs, X rhs) { return compare(widened(lhs), widened(rhs)); };
  const auto emit = [formula](const OpCall& call) {
    call.expect_same_dtype("rhs", "lhs");
    const Dims shape = broadcast(call, {"lhs", "rhs"});
    map(call, {shape,
               {call.input("lhs"), call.input("rhs")},
               {call.output("out", {boolean, shape})},
               [&](const std::vector<Expr>& x) { return std::vector{formula(x[0], x[1])}; }});
  };
  return {.id = id,
          .category = "pointwise",
          .summary = "Whether lhs " + sign + " rhs, as a bool.",
          .inputs = {{"lhs"}, {"rhs"}},
          .outputs = {"out"},
          .fixtures = {{.inputs = {{"lhs", floats({-1, -0.0, 1, std::numeric_limits<float>::quiet_NaN()})},
                                   {"rhs", floats({0})}},
                        .expected = {{"out", floats(holds).cast(boolean)}}}},
          .emit = emit,
          .element = [formula](const std::string&, Elements x, const Attributes&) {
            return formula(x.at("lhs"), x.at("rhs"));
          }};
}

TensorType where_type(const OpCall& call) {
  call.expect_dtype("condition", {boolean});
  call.expect_same_dtype("rhs", "lhs");
  return {call.type("lhs").dtype, broadcast(call, {"condition", "lhs", "rhs"})};
}

void where(const OpCall& call) {
  const TensorType type = where_type(call);
  map(call, {.shape = type.shape,
             .inputs = {call.input("condition"), call.input("lhs"), call.input("rhs")},
             .outputs = {call.output("out", type)},
             .formula = [](const std::vector<Expr>& x) { return std::vector{select(x[0], x[1], x[2])}; },
             .widens = false});
}

/// The gradient of one side of `where`, before any sum.
Expr where_slope(X condition, X gradient, bool is_lhs) {
  return select(condition == is_lhs, widened(gradient), 0);
}

void where_backward(const OpCall& call) {
  const TensorType type = where_type(call);
  ElementwiseLoop loop{type.shape, {call.input("condition"), grad_out(call, type)}};
  for (const bool is_lhs : {true, false}) {
    const TensorType& operand = call.type(is_lhs ? "lhs" : "rhs");
    loop.formula = [&](const std::vector<Expr>& x) { return std::vector{where_slope(x[0], x[1], is_lhs)}; };
    sum(call, loop, operand.shape,
        call.output(is_lhs ? "grad_lhs" : "grad_rhs", operand).reshape({operand.size()}));
  }
}

}  // namespace

void add_binary_ops(Registry& registry) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float inf = std::numeric_limits<float>::infinity();
  registry.add(arithmetic("add", "lhs + rhs", [](X a, X b) {
                 return a + b;
               }).fixture(crossed({3, 4, 10, 5, 6, 12}, {6, 15}, {5, 7, 9})));
  registry.add(arithmetic("sub", "lhs - rhs", [](X a, X b) {
                 return a - b;
               }).fixture(crossed({1, 0, -6, 3, 2, -4}, {6, 15}, {-5, -7, -9})));
  registry.add(arithmetic("mul", "lhs * rhs", [](X a, X b) {
                 return a * b;
               }).fixture(crossed({2, 4, 16, 4, 8, 32}, {29, 62}, {18, 24, 30})));
  registry.add(arithmetic("div", "lhs / rhs. Integers truncate, and by zero give 0.", [](X a, X b) {
                 return a / b;
               }).fixture(crossed({2, 1, 0.25, 4, 2, 0.5}, {2.375, 7.25}, {-18, -6, -0.46875})));
  registry.add(
      arithmetic("min", "The lesser of lhs and rhs; NaN if either is.", [](X a, X b) { return min(a, b); })
          .fixture(crossed({1, 2, 2, 1, 2, 4}, {4, 6}, {5, 6, 0}))
          .fixture(edges({0, 0, -1, nan}, {1, 2, 0, 2}, {1, 0, 2, 2})));
  registry.add(
      arithmetic("max", "The greater of lhs and rhs; NaN if either is.", [](X a, X b) { return max(a, b); })
          .fixture(crossed({2, 2, 8, 4, 4, 8}, {2, 9}, {0, 1, 9}))
          .fixture(edges({0, 2, 0, nan}, {1, 0, 2, 2}, {1, 2, 0, 2})));
  registry.add(
      pointwise("pow", "lhs to the power rhs", [](X a, X b) { return pow(a, b); })
          .integers(integer_power)
          .fixture(crossed({2, 4, 256, 4, 16, 65536}, {3081, 786476}, {23.567004, 116.44873, 545645.46}))
          .fixture(edges({1, 0, inf, nan}, {0, 0, -inf, 2}, {0, 0, -inf, nan})));

  registry.add(comparison("eq", "==", operator==, {0, 1, 0, 0}));
  registry.add(comparison("ne", "!=", operator!=, {1, 0, 1, 1}));
  registry.add(comparison("lt", "<", operator<, {1, 0, 0, 0}));
  registry.add(comparison("le", "<=", operator<=, {1, 1, 0, 0}));
  registry.add(comparison("gt", ">", operator>, {0, 0, 1, 0}));
  registry.add(comparison("ge", ">=", operator>=, {0, 1, 1, 0}));
  std::vector<OpDef> where_ops =
      with_backward({.id = "where",
                     .category = "pointwise",
                     .summary = "lhs where the condition holds, and rhs elsewhere.",
                     .inputs = {{.name = "condition", .list_type = boolean}, {"lhs"}, {"rhs"}},
                     .outputs = {"out"},
                     .fixtures = {{.inputs = {{"condition", floats({1, 0, 0}).cast(boolean)},
                                              {"lhs", floats({1, 2, nan})},
                                              {"rhs", floats({-inf}, {})},
                                              {"grad_out", floats({1, 2, 4})}},
                                   .expected = {{"out", floats({1, -inf, -inf})},
                                                {"grad_lhs", floats({1, 0, 0})},
                                                {"grad_rhs", floats({6}, {})}}}},
                     .emit = where},
                    {"lhs", "rhs"}, where_backward);
  where_ops[0].element = [](const std::string&, Elements x, const Attributes&) {
    return select(x.at("condition"), x.at("lhs"), x.at("rhs"));
  };
  where_ops[1].element = [](const std::string& output, Elements x, const Attributes&) {
    return where_slope(x.at("condition"), x.at("grad_out"), output == "grad_lhs");
  };
  registry.add(where_ops);
}

}  // namespace kiln::ops
