// The scaling step of a layer norm: each element times its own scale.

#include "ops/library.h"
#include "ops/sweep.h"

namespace kiln::ops {

namespace {

/// A sweep over inputs that are all of the first one's type.
Sweep over(const OpCall& call, const std::vector<std::string>& inputs) {
  Sweep sweep{call.type("input").shape};
  for (const std::string& name : inputs) {
    call.expect_float(name);
    call.expect_same_dtype(name, "input");
    call.expect_shape(name, sweep.shape, "the shape of `input`");
    sweep.inputs.push_back(call.input(name));
  }
  return sweep;
}

void forward(const OpCall& call) {
  Sweep sweep = over(call, {"input", "scale"});
  sweep.outputs = {call.output("out", call.type("input"))};
  sweep.formula = [](const std::vector<Expr>& x) { return std::vector{x[0] * x[1]}; };
  map(call, sweep);
}

void backward(const OpCall& call) {
  Sweep sweep = over(call, {"input", "scale", "grad_out"});
  sweep.outputs = {call.output("grad_x", call.type("input")), call.output("grad_scale", call.type("input"))};
  sweep.formula = [](const std::vector<Expr>& x) {
    const Expr &input = x[0], &scale = x[1], &grad_out = x[2];
    return std::vector{grad_out * scale, grad_out * input};
  };
  map(call, sweep);
}

}  // namespace

void add_ln_scale(Registry& registry) {
  const Tensor input = floats({1, 2, 3, 4});
  const Tensor scale = floats({0.5, 2, 1, 0.1});
  registry.add({.id = "ln_scale",
                .category = "normalisation",
                .summary = "input * scale, for tensors of one shape.",
                .inputs = {{"input"}, {"scale"}},
                .outputs = {"out"},
                .tolerance = {},
                .fixtures = {{.inputs = {{"input", input}, {"scale", scale}},
                              .expected = {{"out", floats({0.5, 4, 3, 0.4})}}}},
                .backward = "ln_scale_backward",
                .sizes_at_launch = true,
                .emit = forward});
  registry.add(
      {.id = "ln_scale_backward",
       .category = "normalisation",
       .summary = "grad_x = grad_out * scale, and grad_scale = grad_out * input.",
       .inputs = {{"input"}, {"scale"}, {"grad_out"}},
       .outputs = {"grad_x", "grad_scale"},
       .tolerance = {},
       .fixtures = {{.inputs = {{"input", input}, {"scale", scale}, {"grad_out", floats({1, 1, 1, 1})}},
                     .expected = {{"grad_x", scale}, {"grad_scale", input}}},
                    {.inputs = {{"input", input}, {"scale", scale}, {"grad_out", floats({-2, 0.25, 3, 8})}},
                     .expected = {{"grad_x", floats({-1, 0.5, 3, 0.8})},
                                  {"grad_scale", floats({-2, 0.5, 9, 32})}}}},
       .sizes_at_launch = true,
       .emit = backward});
}

}  // namespace kiln::ops
