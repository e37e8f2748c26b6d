// The entries for conv2d and its backward, and the checks of their operands.

#include "ops/library/conv/conv2d.h"

#include <algorithm>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/conv/fixtures.h"
#include "ops/library/conv/planes.h"
#include "ops/library/library.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

namespace conv {

namespace {

/// The zeros on both sides of an axis together, for `padding=same` or `padding=valid`.
std::int64_t named_padding(const std::string& word, std::int64_t stride, std::int64_t span) {
  if (word == "valid") return 0;
  if (stride == 1) return span - 1;
  throw Error(ErrorCode::invalid_argument, fmt::format("`padding=same` needs a stride of 1, not {}", stride),
              "give the padding as a number.");
}

/// `number` is 0 for the height and 1 for the width.
Axis axis_of(const OpCall& call, int number) {
  const auto setting = [&](const std::string& name, std::int64_t least) {
    return image_setting(call, name, static_cast<std::size_t>(number), least, longest_axis);
  };
  const std::string_view noun = number == 0 ? "height" : "width";
  Axis axis{.input = call.type("input").shape.end()[number - 2],
            .output = {},
            .kernel = call.fixed_dim("weight", number + 2),
            .stride = setting("stride", 1),
            .dilation = setting("dilation", 1)};
  if (axis.kernel == 0) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("`weight` is {}: the kernel's {} is 0", format(call.type("weight").shape), noun),
                "give a kernel of at least 1 by 1.");
  }
  const std::int64_t span = (axis.kernel - 1) * axis.dilation + 1;
  const std::int64_t zeros = call.attributes().kind("padding") == Attribute::Kind::word
                                 ? named_padding(call.attributes().word("padding"), axis.stride, span)
                                 : 2 * setting("padding", 0);
  axis.padding = zeros / 2;
  expect_attribute(call, "padding", axis.padding <= longest_axis, fmt::format("at most {}", longest_axis));
  const Expr padded = cast(u64, axis.input) + zeros;
  const std::string sizes =
      fmt::format("the input's {} is {}, with a padding of {}", noun, axis.input.to_string(), axis.padding);
  call.require(padded <= longest_axis, fmt::format("{}, which is over {} in all", sizes, longest_axis),
               ErrorCode::invalid_size, "use less padding, or a smaller input.");
  call.require(padded >= span, fmt::format("{}, but the dilated kernel spans {}", sizes, span),
               ErrorCode::shape_mismatch,
               "use more padding, a larger input, or a smaller kernel or dilation.");
  // A span that is too long for any input fails the checks at launch.
  axis.output =
      settled(call.builder(), fmt::format("out_{}", noun),
              (axis.input + std::min(zeros, longest_axis) - std::min(span, longest_axis)) / axis.stride + 1);
  return axis;
}

void check_channels(const OpCall& call, std::int64_t groups, std::int64_t outputs, std::int64_t inputs) {
  const std::string weight = format(call.type("weight").shape);
  if (outputs == 0 || outputs % groups != 0) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("`weight` is {}, whose {} output channels do not fill {} groups equally", weight,
                            outputs, groups),
                "make the first dimension of `weight` a positive multiple of `groups`.");
  }
  const Dims& input = call.type("input").shape;
  call.require(cast(u64, input.end()[-3]) == inputs * groups,
               fmt::format("`input` is {}, but must have {} channels: `weight` is {} and `groups` is {}",
                           format(input), inputs * groups, weight, groups),
               ErrorCode::shape_mismatch,
               "give `input` as [batch, channels, height, width], and `weight` as [outputs, channels / "
               "groups, height, width].");
}

/// An input of rank 3 is one image.
Geometry geometry_of(const OpCall& call) {
  call.expect_float("input");
  call.expect_same_dtype("weight", "input");
  const Dims& input = call.type("input").shape;
  if (input.size() != 3) call.expect_rank("input", 4);
  call.expect_rank("weight", 4);
  const std::int64_t groups = call.attributes().integer("groups");
  expect_attribute(call, "groups", groups >= 1 && groups <= longest_axis,
                   fmt::format("from 1 to {}", longest_axis));
  const std::int64_t outputs = call.fixed_dim("weight", 0);
  const std::int64_t inputs = call.fixed_dim("weight", 1);
  check_channels(call, groups, outputs, inputs);
  if (call.has("bias")) {
    call.expect_same_dtype("bias", "input");
    call.expect_shape("bias", {call.type("weight").shape[0]}, "one element for each output channel");
  }
  const Expr batch = input.size() == 3 ? cast(u32, 1) : input[0];
  call.require(min(input.end()[-2], input.back()) >= min(batch, 1),
               fmt::format("`input` is {}, whose images are empty", format(input)), ErrorCode::empty_input,
               "give images of at least 1 by 1; only the batch may be empty.");
  return {batch, groups, inputs, outputs / groups, axis_of(call, 0), axis_of(call, 1)};
}

/// The output has a batch if the input has.
TensorType output_type(const OpCall& call, const Geometry& geometry) {
  const TensorType& input = call.type("input");
  const Dims shape = geometry.output_shape();
  return {input.dtype, {shape.end() - std::ssize(input.shape), shape.end()}};
}

Algorithm chosen(const OpCall& call, const Geometry& geometry) {
  return call.attributes().word("algorithm") == "fast" ? fastest(call, geometry) : serial();
}

void forward(const OpCall& call) {
  const Geometry geometry = geometry_of(call);
  const Forward tensors{call.input("input").reshape(geometry.input_shape()), call.input("weight"),
                        call.has("bias") ? std::optional(call.input("bias")) : std::nullopt,
                        call.output("out", output_type(call, geometry)).reshape(geometry.output_shape())};
  chosen(call, geometry).forward(call, geometry, tensors);
}

void backward(const OpCall& call) {
  const Geometry geometry = geometry_of(call);
  call.expect_same_dtype("grad_out", "input");
  call.expect_shape("grad_out", output_type(call, geometry).shape, "the shape of conv2d's output");
  const TensorType& weight = call.type("weight");
  const View grad_out = call.input("grad_out").reshape(geometry.output_shape());
  const Algorithm algorithm = chosen(call, geometry);
  const std::string wanted = call.attributes().word("gradients");
  if (wanted != "parameters") {
    const Sink gradient = call.output("grad_input", call.type("input")).reshape(geometry.input_shape());
    algorithm.input_gradient(call, geometry, {call.input("weight"), grad_out, gradient});
  }
  if (wanted == "input") return;
  const View input = call.input("input").reshape(geometry.input_shape());
  algorithm.weight_gradient(call, geometry, {input, grad_out, call.output("grad_weight", weight)});
  bias_gradient(call, grad_out, call.output("grad_bias", {weight.dtype, {weight.shape[0]}}));
}

}  // namespace

std::string Geometry::problem(const OpCall& call, std::string_view kernel) const {
  return fmt::format("{} outputs={} kernel={}x{} stride={}x{} padding={}x{} dilation={}x{} groups={}",
                     describe(call, kernel, call.type("input").dtype, input_shape()), groups * outputs,
                     y.kernel, x.kernel, y.stride, x.stride, y.padding, x.padding, y.dilation, x.dilation,
                     groups);
}

Algorithm direct() {
  const auto forward = [](const OpCall& call, const Geometry& geometry, const Forward& tensors) {
    if (suits_depthwise(call, geometry)) return depthwise_forward(call, geometry, tensors);
    (suits_packed(call, geometry) ? packed_forward : direct_forward)(call, geometry, tensors);
  };
  return {forward, direct_input_gradient, direct_weight_gradient};
}

Algorithm fastest(const OpCall& call, const Geometry& geometry) {
  if (geometry.inputs == 0 || fixed(geometry.batch) == 0) return serial();
  if (is_simt(call.target()) || is_invariant(call.target())) return on_gpu();
  struct Method {
    bool is_winograd;
    std::string config() const { return is_winograd ? "method=winograd" : "method=direct"; }
  };
  const Suitability suitability = winograd_suitability(call, geometry);
  std::vector<Method> methods = {{suitability == Suitability::likely_fastest}};
  if (suitability != Suitability::impossible) methods.push_back({!methods[0].is_winograd});
  return choose(call, geometry.problem(call, "method"), methods).is_winograd ? winograd() : direct();
}

void bias_gradient(const OpCall& call, const View& grad_out, const Sink& grad_bias) {
  const Dims& dims = grad_out.shape();
  const View lines = grad_out.reshape({dims[0], dims[1], dims[2] * dims[3]});
  sum(call, {lines.shape(), {lines}, {}, unchanged}, {dims[1], cast(u32, 1)}, grad_bias);
}

}  // namespace conv

void add_conv2d(Registry& registry) {
  using Kind = Attribute::Kind;
  const std::vector<AttributeInfo> attributes = {
      {"stride", Kind::integers, 1, "The step between windows: one number, or [height, width]."},
      {"padding",
       Kind::integers,
       0,
       "The zeros on each side of an image: one number, or [height, width].",
       {"same", "valid"}},
      {"dilation", Kind::integers, 1, "The step between a window's taps: one number, or [height, width]."},
      {"groups", Kind::integer, 1, "How many separate convolutions the channels are divided into."},
      {"algorithm", Kind::word, "fast", "Tiled, or the plain loop nest.", {"fast", "serial"}}};
  OpDef forward = {
      .id = "conv2d",
      .category = "convolution",
      .summary = "Correlates NCHW images with OIHW weights, and adds a bias to each output channel.",
      .inputs = {{"input"}, {"weight"}, {.name = "bias", .optional = true}},
      .outputs = {"out"},
      .attributes = attributes,
      .tolerance = {.rtol = 1e-4, .atol = 1e-4},
      .backward = "conv2d_backward",
      .emit = conv::forward};
  OpDef backward = {.id = "conv2d_backward",
                    .category = "convolution",
                    .summary = "The gradients of conv2d for its input, its weights and its bias.",
                    .inputs = {{"input"}, {"weight"}, {.name = "bias", .optional = true}, {"grad_out"}},
                    .outputs = {"grad_input", "grad_weight", "grad_bias"},
                    .attributes = attributes,
                    .tolerance = forward.tolerance,
                    .emit = conv::backward};
  backward.attributes.push_back({"gradients",
                                 Kind::word,
                                 "all",
                                 "Whose gradients to give; `parameters` are the weight and the bias.",
                                 {"all", "input", "parameters"}});
  conv::add_fixtures(forward, backward);
  registry.add({forward, backward});
}

}  // namespace kiln::ops
