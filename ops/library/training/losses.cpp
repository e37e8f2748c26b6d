// Losses that compare a prediction with its target element by element.

#include <cmath>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using Elements = const std::vector<Expr>&;

struct Loss {
  std::string prediction = "input";
  std::vector<std::string> factors =
      {};  ///< Optional inputs that broadcast to the prediction, and are 1 if absent.
  /// From the prediction, the target and the factors.
  std::function<Expr(Elements)> value = {};
  std::function<Expr(Elements)> slope = {};
  std::function<Expr(Elements)> target_slope = {};  ///< Absent for a function of the difference.
};

/// A `beta` that rounds to 0 gives the L1 loss.
bool is_zero(double beta, const Expr& like) { return Scalar(beta).cast(like.type()).to_double() == 0; }

/// `x / divisor`, as a multiplication where that gives the same bits.
Expr divide(const Expr& x, double divisor) {
  int exponent = 0;
  const bool is_power_of_two = std::frexp(divisor, &exponent) == 0.5 && std::abs(exponent) < 100;
  return divisor == 1 ? x : is_power_of_two ? x * (1 / divisor) : x / cast(x.type(), divisor);
}

Loss smooth_l1(const OpCall& call) {
  const double beta = call.attributes().number("beta");
  if (std::isnan(beta) || beta < 0) {
    throw Error(ErrorCode::invalid_argument, fmt::format("`beta` must be 0 or more, but is {}", beta),
                "give a positive `beta`, or 0 for the L1 loss.");
  }
  if (call.attributes().word("reduction") == "mean") {
    call.require(call.type("prediction").size() > 0,
                 "the inputs are empty, and the mean of no elements is undefined", ErrorCode::empty_input,
                 "give at least one element, or use reduction=sum.");
  }
  const auto value = [beta](Elements x) {
    Expr size = abs(x[0] - x[1]);
    if (is_zero(beta, size)) return size;
    const Expr limit = cast(size.type(), beta);
    return select(size < limit, divide(0.5 * size * size, beta), size - 0.5 * limit);
  };
  const auto slope = [beta](Elements x) {
    const Expr error = x[0] - x[1];
    const Expr limit = cast(error.type(), beta);
    const Expr inside = is_zero(beta, error) ? cast(error.type(), 0) : divide(error, beta);
    return select(error > limit, 1, select(error < -limit, -1, inside));
  };
  return {"prediction", {}, value, slope};
}

Loss huber(const OpCall& call) {
  const double delta = call.attributes().number("delta");
  expect_attribute(call, "delta", delta > 0, "positive");
  const auto value = [delta](Elements x) {
    const Expr size = abs(x[0] - x[1]);
    const Expr limit = cast(size.type(), delta);
    return select(size < limit, 0.5 * size * size, limit * (size - 0.5 * limit));
  };
  const auto slope = [delta](Elements x) {
    return clamp(x[0] - x[1], cast(x[0].type(), -delta), cast(x[0].type(), delta));
  };
  return {.value = value, .slope = slope};
}

Loss mse(const OpCall& /*call*/) {
  return {.value = [](Elements x) { return (x[0] - x[1]) * (x[0] - x[1]); },
          .slope = [](Elements x) { return 2 * (x[0] - x[1]); }};
}

// The two classes' terms are kept apart, so that a confident prediction's small loss is not lost in a
// difference.
Loss bce_with_logits(const OpCall& /*call*/) {
  const auto value = [](Elements x) {
    const Expr &logit = x[0], &target = x[1], &weight = x[2], &pos_weight = x[3];
    const Expr bend = log1p(exp(-abs(logit)));
    return weight * ((1 - target) * (max(logit, 0) + bend) + pos_weight * target * (max(-logit, 0) + bend));
  };
  const auto slope = [](Elements x) {
    const Expr &logit = x[0], &target = x[1], &weight = x[2], &pos_weight = x[3];
    const Expr small = exp(-abs(logit));
    const Expr difference =
        (1 - target) * select(logit >= 0, 1, small) - pos_weight * target * select(logit >= 0, small, 1);
    return weight * difference / (1 + small);
  };
  const auto target_slope = [](Elements x) {
    const Expr &logit = x[0], &weight = x[2], &pos_weight = x[3];
    return weight * ((pos_weight - 1) * (max(-logit, 0) + log1p(exp(-abs(logit)))) - logit);
  };
  return {.factors = {"weight", "pos_weight"}, .value = value, .slope = slope, .target_slope = target_slope};
}

/// What the forward and the backward have in common.
struct Problem {
  Loss loss;
  TensorType type;
  std::string reduction;
  ElementwiseLoop loop;

  Problem(const OpCall& call, Loss (*define)(const OpCall&))
      : loss(define(call)), type(call.type(loss.prediction)), reduction(call.attributes().word("reduction")) {
    call.expect_float(loss.prediction);
    call.expect_float("target");
    call.expect_same_dtype("target", loss.prediction);
    call.expect_shape("target", type.shape, fmt::format("the shape of `{}`", loss.prediction));
    loop = {type.shape, {call.input(loss.prediction), call.input("target")}};
    for (const std::string& factor : loss.factors) {
      if (!call.has(factor)) {
        loop.inputs.emplace_back(TensorType{type.dtype, {}}, [](const Dims&) { return Expr(1); });
        continue;
      }
      call.expect_same_dtype(factor, loss.prediction);
      call.expect_shape(loss.prediction, broadcast(call, {loss.prediction, factor}),
                        fmt::format("large enough for `{}` to broadcast to", factor));
      loop.inputs.push_back(call.input(factor));
    }
  }

  Expr reduced(const Expr& total) const {
    return reduction == "mean" ? total / cast(total.type(), type.size()) : total;
  }
};

void forward(const OpCall& call, Problem problem) {
  problem.loop.formula = [&](Elements x) { return std::vector{problem.loss.value(x)}; };
  if (problem.reduction == "none") {
    problem.loop.outputs = {call.output("out", problem.type)};
    return map(call, problem.loop);
  }
  const Sink out = call.output("out", {problem.type.dtype, {}});
  const auto finish = [&](const Dims&, const Expr& total) { out.store({}, problem.reduced(total)); };
  sum(call, problem.loop, {}, Sink({compute_type(out.dtype()), {1}}, finish));
}

void backward(const OpCall& call, Problem problem) {
  call.expect_same_dtype("grad_out", problem.loss.prediction);
  const bool is_scalar = problem.reduction != "none";
  // One element in a list will do for a scalar.
  const Dims one = call.type("grad_out").shape.size() == 1 ? Dims{1} : Dims{};
  call.expect_shape("grad_out", is_scalar ? one : problem.type.shape, "the shape of the loss");
  const View grad_out = call.input("grad_out");
  problem.loop.inputs.push_back(is_scalar ? grad_out.reshape({}) : grad_out);
  problem.loop.outputs = {call.output("grad_" + problem.loss.prediction, problem.type)};
  const bool for_target = !call.attributes().flag("detach_target");
  if (for_target) problem.loop.outputs.push_back(call.output("grad_target", problem.type));
  problem.loop.formula = [&](Elements x) {
    const Loss& loss = problem.loss;
    const Expr factor = problem.reduced(x.back());
    std::vector gradients = {loss.slope(x) * factor};
    if (for_target) gradients.push_back(loss.target_slope ? loss.target_slope(x) * factor : -gradients[0]);
    return gradients;
  };
  map(call, problem.loop);
}

std::function<void(OpCall&)> forward_of(Loss (*define)(const OpCall&)) {
  return [define](const OpCall& call) { forward(call, {call, define}); };
}

std::function<void(OpCall&)> backward_of(Loss (*define)(const OpCall&)) {
  return [define](const OpCall& call) { backward(call, {call, define}); };
}

AttributeInfo reduction_attribute() {
  return {
      "reduction", Attribute::Kind::word, "mean", "How the losses are combined.", {"none", "sum", "mean"}};
}

void add_smooth_l1(Registry& registry) {
  const std::vector<AttributeInfo> attributes = {
      {"beta", Attribute::Kind::number, 1.0,
       "Where the loss turns from quadratic to linear; 0 gives the L1 loss."},
      reduction_attribute(),
      detach_target()};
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
       .inputs = {read_once("prediction"), loss_target()},
       .outputs = {"out"},
       .attributes = attributes,
       .fixtures = {{inputs, {}, {{"out", floats({1.03125}, {})}}},
                    {inputs, {{"reduction", "sum"}, {"beta", 2.5}}, {{"out", floats({2.6}, {})}}},
                    {inputs, {{"reduction", "none"}, {"beta", 0}}, {{"out", floats({0.5, 2, 0, 3})}}}},
       .backward = "smooth_l1_backward",
       .sizes_at_launch = true,
       .emit = forward_of(smooth_l1)});
  registry.add({.id = "smooth_l1_backward",
                .category = "training",
                .summary = "The gradients of smooth_l1.",
                .inputs = {{"prediction"}, {"target"}, {"grad_out"}},
                .outputs = {"grad_prediction", "grad_target"},
                .attributes = attributes,
                .fixtures = {{with_gradient(floats({1}, {})),
                              {},
                              {{"grad_prediction", floats({0.125, -0.25, 0, 0.25})}}},
                             {with_gradient(floats({2}, {})),
                              {{"reduction", "sum"}, {"beta", 2.5}},
                              {{"grad_prediction", floats({0.4, -1.6, 0, 2})}}},
                             {with_gradient(floats({1, 2, 3, 4})),
                              {{"reduction", "none"}, {"beta", 0}},
                              {{"grad_prediction", floats({1, -2, 0, 4})}}},
                             {with_gradient(floats({1}, {})),
                              {{"detach_target", false}},
                              {{"grad_prediction", floats({0.125, -0.25, 0, 0.25})},
                               {"grad_target", floats({-0.125, 0.25, 0, -0.25})}}}},
                .sizes_at_launch = true,
                .emit = backward_of(smooth_l1)});
}

}  // namespace

void add_losses(Registry& registry) {
  add_smooth_l1(registry);
  const auto add = [&](OpDef op, Loss (*define)(const OpCall&)) {
    op.category = "training";
    op.inputs.insert(op.inputs.begin(), {read_once("input"), loss_target()});
    op.outputs = {"out"};
    op.attributes.insert(op.attributes.end(), {reduction_attribute(), detach_target()});
    op.emit = forward_of(define);
    registry.add(with_backward(std::move(op), {"input", "target"}, backward_of(define)));
  };
  // The errors are 0.5, -2, 0 and 3.
  const TensorMap inputs = {
      {"input", floats({1.5, -1, 2, 3})}, {"target", floats({1, 1, 2, 0})}, {"grad_out", floats({2}, {})}};
  add({.id = "huber",
       .summary = "For d = |input - target|: d * d / 2 where d < delta, else delta * (d - delta / 2).",
       .attributes = {{"delta", Attribute::Kind::number, 1.0,
                       "Where the loss turns from quadratic to linear."}},
       .fixtures = {{inputs,
                     {{"delta", 2.5}, {"reduction", "sum"}},
                     {{"out", floats({6.5}, {})}, {"grad_input", floats({1, -4, 0, 5})}}}}},
      huber);
  add({.id = "mse",
       .summary = "(input - target)^2",
       .fixtures = {{inputs, {}, {{"out", floats({3.3125}, {})}, {"grad_input", floats({0.5, -2, 0, 3})}}}}},
      mse);
  add({.id = "bce_with_logits",
       .summary = "The binary cross-entropy of sigmoid(input), times `weight`; `pos_weight` scales the "
                  "positive class.",
       .inputs = {{"weight", true}, {"pos_weight", true}},
       .fixtures = {{{{"input", floats({-100, 0, 2, 100})},
                      {"target", floats({1, 0.5, 0, 1})},
                      {"weight", floats({1, 2, 1, 1})},
                      {"pos_weight", floats({3})},
                      {"grad_out", floats({1, 1, 1, 1})}},
                     {{"reduction", "none"}},
                     {{"out", floats({300, 2.772589, 2.126928, 0})},
                      {"grad_input", floats({-3, -1, 0.8807971, 0})}}}}},
      bce_with_logits);
}

}  // namespace kiln::ops
