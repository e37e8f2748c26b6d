// The pointwise ops of one operand. A gradient is written out only where the derived one would be slower.

#include <cmath>
#include <limits>
#include <numbers>

#include <fmt/core.h>
#include <kiln/pointwise.h>

#include "ops/core/operands.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using X = const Expr&;
using Given = const Attributes&;
using Values = std::vector<float>;

constexpr double infinity = std::numeric_limits<double>::infinity();

Expr number(X like, Given given, const char* name) { return cast(like.type(), given.number(name)); }

/// The tanh form of gelu is x * sigmoid(x * (linear + cubic * x^2)).
constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double gelu_cubic = gelu_linear * 0.044715;

Expr normal_cdf(X x) { return fma(erf(x * (std::numbers::sqrt2 / 2)), 0.5, 0.5); }

Expr gelu(X x, Given given) {
  if (given.word("approximate") == "none") return x * normal_cdf(x);
  return x / (1 + exp(x * fma(x * x, -gelu_cubic, -gelu_linear)));
}

Expr gelu_gradient(X x, X grad_out, Given given) {
  if (given.word("approximate") == "none")
    return grad_out * fma(x * (gelu_linear / 4), exp(-0.5 * x * x), normal_cdf(x));
  const Expr gate = 1 / (1 + exp(x * fma(x * x, -gelu_cubic, -gelu_linear)));
  // The gate is 0 or 1 long before the square overflows.
  const Expr square = min(x * x, 1e6);
  return grad_out * fma(x * (gate * (1 - gate)), fma(square, 3 * gelu_cubic, gelu_linear), gate);
}

Expr silu(X x) { return x / (1 + exp(-x)); }

Expr silu_gradient(X x, X grad_out) {
  const Expr gate = 1 / (1 + exp(-x));
  return grad_out * gate * fma(x, 1 - gate, 1);
}

Expr sigmoid_gradient(X x, X grad_out) {
  const Expr small = exp(-abs(x));
  return grad_out * (small / ((1 + small) * (1 + small)));
}

Expr softplus(X x, Given given) {
  const Expr scaled = x * number(x, given, "beta");
  return select(scaled > number(x, given, "threshold"), x, log1p(exp(scaled)) / number(x, given, "beta"));
}

Expr clamped(X x, Given given) {
  return clamp(x, cast(x.type(), given.contains("min") ? given.number("min") : -infinity),
               cast(x.type(), given.contains("max") ? given.number("max") : infinity));
}

void check_bounds(const OpCall& call) {
  const Attributes& given = call.attributes();
  expect_attribute(call, "min", given.contains("min") || given.contains("max"), "a number, unless `max` is");
  const DType type = call.type("input").dtype;
  for (const auto& [name, unbounded] : {std::pair{"min", -infinity}, std::pair{"max", infinity}}) {
    if (!is_integer(type) || !given.contains(name)) continue;
    const double bound = given.number(name);
    expect_attribute(call, name, bound == unbounded || Scalar(bound).cast(type).to_double() == bound,
                     fmt::format("a value of {}, the type of `input`", name_of(type)));
  }
}

TensorType cast_type(const OpCall& call) {
  return {dtype_named(call.attributes().word("dtype")).value_or(f32), call.type("input").shape};
}

void convert(const OpCall& call, const View& from, const Sink& to) {
  map(call, {.shape = to.shape(), .inputs = {from}, .outputs = {to}, .formula = unchanged});
}

std::vector<OpDef> cast_ops() {
  std::vector<std::string> types;
  for (const DType type : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64})
    types.emplace_back(name_of(type));
  const auto forward = [](const OpCall& call) {
    convert(call, call.input("input"), call.output("out", cast_type(call)));
  };
  const auto backward = [](const OpCall& call) {
    call.expect_float("input");
    const View gradient = grad_out(call, cast_type(call));
    convert(call, gradient, call.output("grad_input", call.type("input")));
  };
  std::vector<OpDef> family = with_backward(
      {.id = "cast",
       .category = "pointwise",
       .summary = "Converts to another type. Floats round once; to an integer they truncate and saturate.",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .attributes = {{"dtype", Attribute::Kind::word, {}, "The result's type.", types}},
       .fixtures = {{{{"input", floats({2049, -0.5})}, {"grad_out", floats({1, 3}).cast(f16)}},
                     {{"dtype", "f16"}},
                     {{"out", floats({2048, -0.5}).cast(f16)}, {"grad_input", floats({1, 3})}}},
                    {{{"input", floats({-1.75, 300})}},
                     {{"dtype", "i8"}},
                     {{"out", Tensor::of<std::int8_t>({-1, 127})}}}},
       .emit = forward},
      {"input"}, backward);
  for (OpDef& op : family) {
    op.element = [](const std::string& output, const std::map<std::string, Expr>& x, const Attributes&) {
      return x.at(output == "out" ? "input" : "grad_out");
    };
  }
  return family;
}

/// Where `grad_out` is 2.
Fixture at(const Values& points, const Values& out, const Values& gradient, Given attributes = {}) {
  return {{{"input", floats(points)}, {"grad_out", floats(Values(points.size(), 2))}},
          attributes,
          {{"out", floats(out)}, {"grad_input", floats(gradient)}}};
}

}  // namespace

void add_unary_ops(Registry& registry) {
  const Values any = {-1, 0, 2};
  const Values positive = {0.25, 1, 4};
  const Formula negated = [](X x) { return -x; };
  const Formula magnitude = [](X x) { return abs(x); };
  // Written so that a NaN, and its gradient, pass.
  const Formula relu = [](X x) { return select(x <= 0, 0, x); };
  registry.add(pointwise("neg", "-x", negated).integers(negated).fixture(at(any, {1, 0, -2}, {-2, -2, -2})));
  registry.add(
      pointwise("abs", "|x|", magnitude).integers(magnitude).fixture(at(any, {1, 0, 2}, {-2, 0, 2})));
  registry.add(pointwise("relu", "max(x, 0)", relu).integers(relu).fixture(at(any, {0, 0, 2}, {0, 0, 2})));

  const auto add = [&](const char* id, const char* summary, Expr (*function)(const Operand&),
                       const Fixture& fixture) {
    registry.add(pointwise(id, summary, [function](X x) { return function(x); }).fixture(fixture));
  };
  add("exp", "e^x", exp, at(any, {0.3678794, 1, 7.389056}, {0.7357589, 2, 14.77811}));
  add("log", "ln(x)", log, at(positive, {-1.386294, 0, 1.386294}, {8, 2, 0.5}));
  add("sqrt", "sqrt(x)", sqrt, at(positive, {0.5, 1, 2}, {2, 1, 0.5}));
  add("rsqrt", "1 / sqrt(x)", rsqrt, at(positive, {2, 1, 0.5}, {-8, -1, -0.125}));
  add("sin", "sin(x)", sin, at(any, {-0.841471, 0, 0.9092974}, {1.080605, 2, -0.8322937}));
  add("cos", "cos(x)", cos, at(any, {0.5403023, 1, -0.4161468}, {1.682942, 0, -1.818595}));
  add("tanh", "tanh(x)", tanh, at(any, {-0.7615942, 0, 0.9640276}, {0.8399487, 2, 0.1413016}));
  add("erf", "The error function.", erf,
      at(any, {-0.8427008, 0, 0.9953223}, {0.830215, 2.256758, 0.04133397}));

  registry.add(pointwise("sigmoid", "1 / (1 + e^-x)", sigmoid)
                   .gradient("input", sigmoid_gradient)
                   .fixture(at(any, {0.2689414, 0.5, 0.8807971}, {0.3932239, 0.5, 0.2099872})));
  registry.add(
      pointwise("leaky_relu", "x if it is positive, else negative_slope * x.",
                [](X x, Given given) { return select(x > 0, x, x * number(x, given, "negative_slope")); })
          .attribute("negative_slope", 0.01, "The slope at 0 and below.")
          .fixture(at(any, {-0.01, 0, 2}, {0.02, 0.02, 2})));
  registry.add(
      pointwise("gelu", "x times the normal distribution function of x.", gelu)
          .attribute({"approximate",
                      Attribute::Kind::word,
                      "none",
                      "The form with erf, or with tanh.",
                      {"none", "tanh"}})
          .gradient("input", gelu_gradient)
          .fixture(at(any, {-0.1586553, 0, 1.9545}, {-0.1666309, 1, 2.170464}))
          .fixture(at(any, {-0.158808, 0, 1.954598}, {-0.1659282, 1, 2.172199}, {{"approximate", "tanh"}})));
  registry.add(pointwise("silu", "x * sigmoid(x)", silu)
                   .gradient("input", silu_gradient)
                   .fixture(at(any, {-0.2689414, 0, 1.761594}, {0.144659, 1, 2.181568})));
  registry.add(
      pointwise("swiglu", "silu(lhs) * rhs", [](X gate, X value) { return silu(gate) * value; })
          .gradient("lhs", [](X gate, X value, X grad_out) { return silu_gradient(gate, grad_out * value); })
          .fixture({.inputs = {{"lhs", floats(any)},
                               {"rhs", floats({3, 4, 0.5})},
                               {"grad_out", floats({2, 2, 2})}},
                    .expected = {{"out", floats({-0.8068243, 0, 0.8807971})},
                                 {"grad_lhs", floats({0.4339769, 4, 1.090784})},
                                 {"grad_rhs", floats({-0.5378828, 0, 3.523188})}}}));
  registry.add(
      pointwise("softplus", "ln(1 + e^(beta * x)) / beta", softplus)
          .attribute("beta", 1, "How sharp the bend is.")
          .attribute("threshold", 20, "Where beta * x is above this, the result is x.")
          .fixture(at(any, {0.06346401, 0.3465736, 2}, {0.2384058, 1, 2}, {{"beta", 2}, {"threshold", 3}})));

  std::vector<OpDef> clamp_ops =
      pointwise("clamp", "min(max(x, min), max)", clamped)
          .attribute({.name = "min", .summary = "The lower bound, if there is one."})
          .attribute({.name = "max", .summary = "The upper bound, if there is one."})
          .integers(clamped)
          .fixture(at(any, {0, 0, 1.5}, {0, 2, 0}, {{"min", 0}, {"max", 1.5}}));
  for (OpDef& op : clamp_ops) {
    op.emit = [emit = op.emit](OpCall& call) {
      check_bounds(call);
      emit(call);
    };
  }
  registry.add(clamp_ops);
  registry.add(cast_ops());
}

}  // namespace kiln::ops
