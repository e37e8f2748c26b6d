// One step of an optimiser, in place. What changes from step to step is an input, so one program serves them
// all.

#include <cmath>

#include "ops/core/operands.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

using Elements = const std::vector<Expr>&;

double not_negative(const OpCall& call, const std::string& name) {
  const double value = call.attributes().number(name);
  expect_attribute(call, name, value >= 0, "0 or more");
  return value;
}

/// A loop that reads `weight`, `grad` and the states, and replaces all but `grad`.
ElementwiseLoop update(const OpCall& call, const std::vector<std::string>& states) {
  call.expect_float("weight");
  const TensorType& type = call.type("weight");
  ElementwiseLoop loop{type.shape, {call.input("weight")}, {call.output_over("out", "weight")}};
  const auto read = [&](const std::string& name) {
    // Beside a weight of a half type, these may be f32.
    if (call.type(name).dtype != compute_type(type.dtype)) call.expect_same_dtype(name, "weight");
    call.expect_shape(name, type.shape, "the shape of `weight`");
    loop.inputs.push_back(call.input(name));
  };
  read("grad");
  for (const std::string& state : states) {
    read(state);
    loop.outputs.push_back(call.output_over("new_" + state, state));
  }
  return loop;
}

/// The input of one number, in the type to compute in.
View setting(const OpCall& call, const std::string& name, double otherwise) {
  const TensorType type{compute_type(call.type("weight").dtype), {}};
  if (!call.has(name)) return {type, [otherwise](const Dims&) { return Expr(otherwise); }};
  name == "lr" ? call.expect_float(name) : expect_number(call, name);
  return {type, [given = scalar_input(call, name)](const Dims&) { return given.load({}); }};
}

View learning_rate(const OpCall& call) { return setting(call, "lr", 1e-3); }

void sgd(const OpCall& call) {
  const Attributes& given = call.attributes();
  const double momentum = not_negative(call, "momentum");
  const double decay = not_negative(call, "weight_decay");
  const double dampening = given.number("dampening");
  const bool has_buffer = call.has("momentum_buffer");
  expect_attribute(call, "momentum", (momentum != 0) == has_buffer,
                   has_buffer ? "positive with a `momentum_buffer`" : "0 without a `momentum_buffer`");
  expect_attribute(call, "nesterov", !given.flag("nesterov") || (has_buffer && dampening == 0),
                   "false with `dampening`, or without `momentum`");
  ElementwiseLoop loop = has_buffer ? update(call, {"momentum_buffer"}) : update(call, {});
  loop.inputs.push_back(learning_rate(call));
  loop.inputs.push_back(setting(call, "step", 0));
  loop.formula = [&](Elements x) {
    const Expr &weight = x[0], &lr = x[x.size() - 2], &step = x.back();
    const auto number = [&](double value) { return cast(weight.type(), value); };
    Expr grad = given.flag("maximize") ? -x[1] : x[1];
    if (decay != 0) grad = fma(weight, number(decay), grad);
    if (!has_buffer) return std::vector{fma(-lr, grad, weight)};
    const Expr buffer = select(step == 1, grad, fma(grad, number(1 - dampening), x[2] * number(momentum)));
    return std::vector{
        fma(-lr, given.flag("nesterov") ? fma(buffer, number(momentum), grad) : buffer, weight), buffer};
  };
  map(call, loop);
}

void adamw(const OpCall& call) {
  const Attributes& given = call.attributes();
  const double beta1 = given.number("beta1");
  const double beta2 = given.number("beta2");
  expect_attribute(call, "beta1", beta1 >= 0 && beta1 < 1, "at least 0 and less than 1");
  expect_attribute(call, "beta2", beta2 >= 0 && beta2 < 1, "at least 0 and less than 1");
  const double eps = not_negative(call, "eps");
  const double decay = not_negative(call, "weight_decay");
  const bool is_amsgrad = call.has("max_exp_avg_sq");
  std::vector<std::string> states = {"exp_avg", "exp_avg_sq"};
  if (is_amsgrad) states.emplace_back("max_exp_avg_sq");
  ElementwiseLoop loop = update(call, states);
  const DType type = compute_type(call.type("weight").dtype);
  const auto number = [&](double value) { return cast(type, value); };

  const View lr = learning_rate(call);
  const View step = setting(call, "step", 1);
  const Array factors = call.builder().scratch("factors", type, {3});
  call.builder().kernel("factors", {{1}, {1}}, [&](Kernel& k) {
    k.assert_(step.load({}) >= 1, "adamw: `step` must be 1 or more: it counts this step too");
    // 1 - beta^step, without the cancellation that a beta near 1 would bring.
    const auto correction = [&](double beta) { return -expm1(step.load({}) * number(std::log(beta))); };
    factors(0) = 1 - lr.load({}) * number(decay);
    factors(1) = lr.load({}) / correction(beta1);
    factors(2) = rsqrt(correction(beta2));
  });
  const std::size_t first = loop.inputs.size();
  for (int i = 0; i < 3; ++i)
    loop.inputs.emplace_back(TensorType{type, {}}, [&, i](const Dims&) { return Expr(factors(i)); });
  loop.formula = [&](Elements x) {
    const Expr &kept = x[first], &step_size = x[first + 1], &correction = x[first + 2];
    const Expr grad = given.flag("maximize") ? -x[1] : x[1];
    const Expr mean = fma(grad, number(1 - beta1), x[2] * number(beta1));
    const Expr square = fma(grad * number(1 - beta2), grad, x[3] * number(beta2));
    const Expr used = is_amsgrad ? max(x[4], square) : square;
    const Expr weight = fma(-step_size, mean / fma(sqrt(used), correction, number(eps)), x[0] * kept);
    return is_amsgrad ? std::vector{weight, mean, square, used} : std::vector{weight, mean, square};
  };
  map(call, loop);
}

}  // namespace

void add_optimizers(Registry& registry) {
  using Kind = Attribute::Kind;
  const AttributeInfo maximize = {"maximize", Kind::flag, false, "Goes up the gradient."};
  const Tensor weight = floats({1, -2});
  const Tensor grad = floats({0.5, -1});
  const Tensor lr = floats({0.1}, {});
  registry.add(
      {.id = "sgd",
       .category = "training",
       .summary = "A step of gradient descent, in place. `lr` is 0.001 unless given. At `step` 1 the buffer "
                  "becomes the gradient.",
       .inputs =
           {{"weight"}, read_once("grad"), {"momentum_buffer", true}, {"lr", true}, {"step", true, i64}},
       .outputs = {"out", "new_momentum_buffer"},
       .attributes = {{"momentum", Kind::number, 0.0, "How much of the buffer is kept."},
                      {"dampening", Kind::number, 0.0, "How much of the gradient is left out of the buffer."},
                      {"weight_decay", Kind::number, 0.0, "How much of the weight is added to the gradient."},
                      {"nesterov", Kind::flag, false, "Uses Nesterov's momentum."},
                      maximize},
       .fixtures = {{{{"weight", weight}, {"grad", grad}, {"momentum_buffer", floats({2, 4})}, {"lr", lr}},
                     {{"momentum", 0.5}},
                     {{"out", floats({0.85, -2.1})}, {"new_momentum_buffer", floats({1.5, 1})}}}},
       .emit = sgd});
  registry.add({.id = "adamw",
                .category = "training",
                .summary = "Step number `step`, from 1, of AdamW, in place. `lr` is 0.001 unless given. With "
                           "`max_exp_avg_sq` it is AMSGrad.",
                .inputs = {{"weight"},
                           read_once("grad"),
                           {"exp_avg"},
                           {"exp_avg_sq"},
                           {"max_exp_avg_sq", true},
                           {"step", false, i64},
                           {"lr", true}},
                .outputs = {"out", "new_exp_avg", "new_exp_avg_sq", "new_max_exp_avg_sq"},
                .attributes = {{"beta1", Kind::number, 0.9, "How much of the gradient's average is kept."},
                               {"beta2", Kind::number, 0.999, "How much of its square's average is kept."},
                               {"eps", Kind::number, 1e-8, "What is added to the denominator."},
                               {"weight_decay", Kind::number, 0.01,
                                "The weight shrinks by this fraction, times `lr`."},
                               maximize},
                .fixtures = {{.inputs = {{"weight", weight},
                                         {"grad", grad},
                                         {"exp_avg", floats({0.1, 0.2})},
                                         {"exp_avg_sq", floats({0.01, 0.04})},
                                         {"step", floats({3}, {}).cast(i64)},
                                         {"lr", lr}},
                              .expected = {{"out", floats({0.9710519, -2.005985})},
                                           {"new_exp_avg", floats({0.14, 0.08})},
                                           {"new_exp_avg_sq", floats({0.01024, 0.04096})}}}},
                .emit = adamw});
}

}  // namespace kiln::ops
