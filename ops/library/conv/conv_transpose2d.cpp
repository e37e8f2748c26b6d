// conv_transpose2d is the input gradient of the convolution that would take its result back to its input.

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/conv/conv2d.h"
#include "ops/library/family.h"
#include "ops/library/library.h"

namespace kiln::ops {

namespace conv {

namespace {

/// `number` is 0 for the height and 1 for the width.
Axis axis_of(const OpCall& call, std::size_t number) {
  const Dims& shape = call.type("input").shape;
  Axis axis{.input = {},
            .output = shape[shape.size() - 2 + number],
            .kernel = call.fixed_dim("weight", static_cast<int>(number) + 2),
            .stride = image_setting(call, "stride", number, 1, longest_axis),
            .padding = image_setting(call, "padding", number, 0, longest_axis)};
  axis.dilation = image_setting(call, "dilation", number, 1, longest_axis / axis.kernel);
  const std::int64_t extra =
      image_setting(call, "output_padding", number, 0, std::max(axis.stride, axis.dilation) - 1);
  const std::int64_t span = (axis.kernel - 1) * axis.dilation + 1 + extra;
  const Expr padded = cast(u64, max(axis.output, 1) - 1) * axis.stride + span;
  const std::string sizes =
      fmt::format("`input` is {} and `weight` is {}", format(shape), format(call.type("weight").shape));
  call.require(padded <= longest_axis,
               fmt::format("{}, whose result would be over {} long", sizes, longest_axis),
               ErrorCode::invalid_size, "use a smaller stride, or a smaller input.");
  call.require(axis.output > 0 && padded > 2 * axis.padding,
               fmt::format("{}, which leaves no result with a padding of {}", sizes, axis.padding),
               ErrorCode::shape_mismatch, "use less padding, or a larger input.");
  axis.input = settled(call.builder(), "size", cast(u32, padded - 2 * axis.padding));
  return axis;
}

/// Of the convolution, whose outputs are the channels of `input`.
Geometry geometry_of(const OpCall& call) {
  call.expect_float("input");
  call.expect_same_dtype("weight", "input");
  const Dims &input = call.type("input").shape, &weight = call.type("weight").shape;
  if (input.size() != 3) call.expect_rank("input", 4);
  call.expect_rank("weight", 4);
  const std::int64_t groups = call.attributes().integer("groups");
  const std::int64_t channels = call.fixed_dim("weight", 0);
  const std::int64_t results = call.fixed_dim("weight", 1);
  const std::string layout =
      "give `input` as [batch, channels, height, width], and `weight` as [channels, outputs / groups, "
      "height, width].";
  const std::string shapes = fmt::format("`input` is {}, but `weight` is {}", format(input), format(weight));
  call.require(input.end()[-3] == channels, shapes, ErrorCode::shape_mismatch, layout);
  call.require(call.type("weight").size() > 0, shapes + ", which is empty", ErrorCode::empty_input, layout);
  expect_attribute(call, "groups", groups > 0 && channels % groups == 0,
                   fmt::format("a divisor of the {} channels", channels));
  if (call.has("bias")) {
    call.expect_same_dtype("bias", "input");
    call.expect_shape("bias", {groups * results}, "one element for each output channel");
  }
  return {input.size() == 3 ? cast(u32, 1) : input[0],
          groups,
          results,
          channels / groups,
          axis_of(call, 0),
          axis_of(call, 1)};
}

TensorType result_type(const OpCall& call, const Geometry& geometry) {
  const TensorType& input = call.type("input");
  const Dims shape = geometry.input_shape();
  return {input.dtype, {shape.end() - std::ssize(input.shape), shape.end()}};
}

void forward(const OpCall& call) {
  const Geometry geometry = geometry_of(call);
  const View input = call.input("input").reshape(geometry.output_shape());
  const View weight = call.input("weight");
  const std::optional<View> bias = call.has("bias") ? std::optional(call.input("bias")) : std::nullopt;
  const Sink out = call.output("out", result_type(call, geometry)).reshape(geometry.input_shape());
  const Sink biased({compute_type(out.dtype()), out.shape()}, [&](const Dims& at, const Expr& sum) {
    out.store(at, sum + widened(bias->load({at[1]})));
  });
  fastest(call, geometry).input_gradient(call, geometry, {weight, input, bias ? biased : out});
}

void backward(const OpCall& call) {
  const Geometry geometry = geometry_of(call);
  const View slopes = grad_out(call, result_type(call, geometry)).reshape(geometry.input_shape());
  const View input = call.input("input").reshape(geometry.output_shape());
  const Algorithm algorithm = fastest(call, geometry);
  algorithm.forward(call, geometry,
                    {slopes,
                     call.input("weight"),
                     {},
                     call.output("grad_input", call.type("input")).reshape(input.shape())});
  algorithm.weight_gradient(call, geometry, {slopes, input, call.output("grad_weight", call.type("weight"))});
  bias_gradient(call, slopes, call.output("grad_bias", {input.dtype(), {slopes.shape()[1]}}));
}

}  // namespace

}  // namespace conv

void add_conv_transpose2d(Registry& registry) {
  using Kind = Attribute::Kind;
  registry.add(with_backward(
      {.id = "conv_transpose2d",
       .category = "convolution",
       .summary =
           "Adds a copy of the weights, [channels, outputs / groups, height, width], for each pixel of NCHW "
           "images, times that pixel.",
       .inputs = {{"input"}, {"weight"}, {.name = "bias", .optional = true}},
       .outputs = {"out"},
       .attributes =
           {{"stride", Kind::integers, 1, "The step between the copies: one number, or [height, width]."},
            {"padding", Kind::integers, 0, "What is cut from each side of the result."},
            {"output_padding", Kind::integers, 0,
             "What is added to its far side; less than the stride or the dilation."},
            {"dilation", Kind::integers, 1,
             "The step between a window's taps: one number, or [height, width]."},
            {"groups", Kind::integer, 1, "How many separate convolutions the channels are divided into."}},
       .tolerance = {.rtol = 1e-4, .atol = 1e-4},
       .fixtures = {{.inputs = {{"input", floats({1, 2}, {1, 1, 1, 2})},
                                {"weight", floats({1, 10, 100}, {1, 1, 1, 3})},
                                {"bias", floats({0.5})},
                                {"grad_out", floats({1, 2, 3, 4}, {1, 1, 1, 4})}},
                     .attributes = {{"stride", {1, 2}}, {"padding", {0, 1}}, {"output_padding", {0, 1}}},
                     .expected = {{"out", floats({10.5, 102.5, 20.5, 200.5}, {1, 1, 1, 4})},
                                  {"grad_input", floats({210, 432}, {1, 1, 1, 2})},
                                  {"grad_weight", floats({4, 7, 10}, {1, 1, 1, 3})},
                                  {"grad_bias", floats({10})}}}},
       .emit = conv::forward},
      {"input", "weight", "bias"}, conv::backward));
}

}  // namespace kiln::ops
