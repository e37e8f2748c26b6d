// The smooth L1 loss: quadratic within `beta` of the target, and linear beyond.

#include <cmath>

#include <fmt/core.h>

#include "ops/library.h"
#include "ops/sweep.h"

namespace kiln::ops {

namespace {

/// A `beta` that rounds to 0 gives the L1 loss.
bool is_zero(double beta, const Expr& like) { return Scalar(beta).cast(like.type()).to_double() == 0; }

/// `x / divisor`, as a multiplication where that gives the same bits.
Expr divide(const Expr& x, double divisor) {
  int exponent = 0;
  const bool is_power_of_two = std::frexp(divisor, &exponent) == 0.5 && std::abs(exponent) < 100;
  return divisor == 1 ? x : is_power_of_two ? x * (1 / divisor) : x / cast(x.type(), divisor);
}

Expr loss(const Expr& error, double beta) {
  Expr size = abs(error);
  if (is_zero(beta, error)) return size;
  const Expr limit = cast(error.type(), beta);
  return select(size < limit, divide(0.5 * size * size, beta), size - 0.5 * limit);
}

Expr slope(const Expr& error, double beta) {
  const Expr limit = cast(error.type(), beta);
  const Expr inside = is_zero(beta, error) ? cast(error.type(), 0) : divide(error, beta);
  return select(error > limit, 1, select(error < -limit, -1, inside));
}

/// What the forward and the backward have in common.
struct Problem {
  TensorType type;
  double beta;
  std::string reduction;

  explicit Problem(const OpCall& call)
      : type(call.type("prediction")),
        beta(call.attributes().number("beta")),
        reduction(call.attributes().word("reduction")) {
    call.expect_float("prediction");
    call.expect_float("target");
    call.expect_same_dtype("target", "prediction");
    call.expect_shape("target", type.shape, "the shape of `prediction`");
    if (std::isnan(beta) || beta < 0) {
      throw Error(ErrorCode::invalid_argument, fmt::format("`beta` must be 0 or more, but is {}", beta),
                  "give a positive `beta`, or 0 for the L1 loss.");
    }
    if (reduction != "mean") return;
    call.require(type.size() > 0, "the inputs are empty, and the mean of no elements is undefined",
                 ErrorCode::empty_input, "give at least one element, or use reduction=sum.");
  }

  Expr reduced(const Expr& total) const {
    return reduction == "mean" ? total / cast(total.type(), type.size()) : total;
  }
};

void forward(const OpCall& call) {
  const Problem problem(call);
  Sweep sweep{problem.type.shape, {call.input("prediction"), call.input("target")}};
  sweep.formula = [&](const std::vector<Expr>& x) { return std::vector{loss(x[0] - x[1], problem.beta)}; };
  if (problem.reduction == "none") {
    sweep.outputs = {call.output("out", problem.type)};
    return map(call, sweep);
  }
  const Sink out = call.output("out", {problem.type.dtype, {}});
  const auto finish = [&](const Dims&, const Expr& total) { out.store({}, problem.reduced(total)); };
  sum(call, sweep, {}, Sink({compute_type(out.dtype()), {1}}, finish));
}

void backward(const OpCall& call) {
  const Problem problem(call);
  call.expect_same_dtype("grad_out", "prediction");
  const bool is_scalar = problem.reduction != "none";
  // One element in a list will do for a scalar.
  const Dims one = call.type("grad_out").shape.size() == 1 ? Dims{1} : Dims{};
  call.expect_shape("grad_out", is_scalar ? one : problem.type.shape, "the shape of the loss");
  const View grad_out = call.input("grad_out");
  Sweep sweep{problem.type.shape,
              {call.input("prediction"), call.input("target"), is_scalar ? grad_out.reshape({}) : grad_out},
              {call.output("grad_prediction", problem.type)}};
  sweep.formula = [&](const std::vector<Expr>& x) {
    return std::vector{slope(x[0] - x[1], problem.beta) * problem.reduced(x[2])};
  };
  map(call, sweep);
}

}  // namespace

void add_smooth_l1(Registry& registry) {
  const std::vector<AttributeInfo> attributes = {
      {"beta", Attribute::Kind::number, 1.0,
       "Where the loss turns from quadratic to linear; 0 gives the L1 loss."},
      {"reduction", Attribute::Kind::word, "mean", "How the losses are combined.", {"none", "sum", "mean"}}};
  // The errors are 0.5, -2, 0 and 3.
  const TensorMap inputs = {{"prediction", floats({1.5, -1, 2, 3})}, {"target", floats({1, 1, 2, 0})}};
  const auto with_gradient = [&](const Tensor& grad_out) {
    TensorMap all = inputs;
    all.set("grad_out", grad_out);
    return all;
  };
  registry.add(
      {.id = "smooth_l1",
       .category = "training",
       .summary = "For d = |prediction - target|: d * d / (2 * beta) where d < beta, else d - beta / 2.",
       .inputs = {{"prediction"}, {"target"}},
       .outputs = {"out"},
       .attributes = attributes,
       .fixtures = {{inputs, {}, {{"out", floats({1.03125}, {})}}},
                    {inputs, {{"reduction", "sum"}, {"beta", 2.5}}, {{"out", floats({2.6}, {})}}},
                    {inputs, {{"reduction", "none"}, {"beta", 0}}, {{"out", floats({0.5, 2, 0, 3})}}}},
       .backward = "smooth_l1_backward",
       .sizes_at_launch = true,
       .emit = forward});
  registry.add({.id = "smooth_l1_backward",
                .category = "training",
                .summary = "The gradient of smooth_l1 for the prediction; the target has none.",
                .inputs = {{"prediction"}, {"target"}, {"grad_out"}},
                .outputs = {"grad_prediction"},
                .attributes = attributes,
                .fixtures = {{with_gradient(floats({1}, {})),
                              {},
                              {{"grad_prediction", floats({0.125, -0.25, 0, 0.25})}}},
                             {with_gradient(floats({2}, {})),
                              {{"reduction", "sum"}, {"beta", 2.5}},
                              {{"grad_prediction", floats({0.4, -1.6, 0, 2})}}},
                             {with_gradient(floats({1, 2, 3, 4})),
                              {{"reduction", "none"}, {"beta", 0}},
                              {{"grad_prediction", floats({1, -2, 0, 4})}}}},
                .sizes_at_launch = true,
                .emit = backward});
}

}  // namespace kiln::ops
