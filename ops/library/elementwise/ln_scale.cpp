// The scaling step of a layer norm: each element times its own scale.

#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace {

/// A loop over inputs that are all of the first one's type.
ElementwiseLoop over(const OpCall& call, const std::vector<std::string>& inputs) {
  ElementwiseLoop loop{call.type("input").shape};
  for (const std::string& name : inputs) {
    call.expect_float(name);
    call.expect_same_dtype(name, "input");
    call.expect_shape(name, loop.shape, "the shape of `input`");
    loop.inputs.push_back(call.input(name));
  }
  return loop;
}

void forward(const OpCall& call) {
  ElementwiseLoop loop = over(call, {"input", "scale"});
  loop.outputs = {call.output("out", call.type("input"))};
  loop.formula = [](const std::vector<Expr>& x) { return std::vector{x[0] * x[1]}; };
  map(call, loop);
}

void backward(const OpCall& call) {
  ElementwiseLoop loop = over(call, {"input", "scale", "grad_out"});
  loop.outputs = {call.output("grad_x", call.type("input")), call.output("grad_scale", call.type("input"))};
  loop.formula = [](const std::vector<Expr>& x) {
    const Expr &input = x[0], &scale = x[1], &grad_out = x[2];
    return std::vector{grad_out * scale, grad_out * input};
  };
  map(call, loop);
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
