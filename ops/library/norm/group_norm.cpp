// group_norm, which normalises each group of channels of each sample.

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/norm/moments.h"

namespace kiln::ops {

namespace {

/// [batch, groups, channels of a group, pixels]
Dims grouped_shape(const OpCall& call) {
  const Dims shape = batch_channels_pixels(call);
  const std::int64_t groups = call.attributes().contains("groups") ? call.attributes().integer("groups") : 0;
  expect_attribute(call, "groups", groups >= 1 && groups <= 0xffff'ffff, "a number from 1 to 2^32 - 1");
  call.require(shape[1] % groups == 0,
               fmt::format("`input` has {} channels, which do not divide into {} groups",
                           shape[1].to_string(), groups),
               ErrorCode::shape_mismatch, "give `groups` a divisor of the number of channels.");
  return {shape[0], cast(u32, groups), settled(call.builder(), "group_channels", shape[1] / groups),
          shape[2]};
}

/// What the forward and the backward have in common.
struct Groups {
  TensorType type;
  TensorType grouped;
  View input;
  Rows rows;
  Parameters parameters;
  Moments moments;

  explicit Groups(const OpCall& call)
      : type(call.type("input")),
        grouped{type.dtype, grouped_shape(call)},
        input(call.input("input").reshape(grouped.shape)),
        rows(call, grouped, {2, 3}),
        parameters(call, {type.shape[1]},
                   "one number for each channel of `input`, which is " + format(type.shape),
                   {grouped.shape[1], grouped.shape[2], cast(u32, 1)}),
        moments(rows, rows.input(input), epsilon(call)) {}
};

void forward(const OpCall& call) {
  Groups op(call);
  op.rows.output(call.output("out", op.type).reshape(op.grouped.shape),
                 op.parameters.affine(op.rows, op.moments.normalized));
  op.rows.emit();
}

void backward(const OpCall& call) {
  Groups op(call);
  const View grad = grad_out(call, op.type).reshape(op.grouped.shape);
  const MomentsGradient gradient(op.rows, op.moments, op.parameters.weighted(op.rows, op.rows.input(grad)));
  op.rows.output(call.output("grad_input", op.type).reshape(op.grouped.shape),
                 gradient.unscaled * op.moments.rstd);

  // The parameters' gradients are sums over other rows: those of each channel.
  Rows channels(call, op.grouped, {0, 3});
  const auto handed_over = [&](const Line& statistic) {
    const Array array = call.builder().scratch("statistic", op.rows.type(), op.rows.per_row());
    op.rows.output(array, statistic);
    return channels.input(array);
  };
  const Line dy = channels.input(grad);
  if (call.has("weight")) {
    const Line rough_mean = handed_over(op.moments.rough_mean);
    const Line correction = handed_over(op.moments.correction);
    const Line rstd = handed_over(op.moments.rstd);
    const Line normalized = (channels.input(op.input) - rough_mean - correction) * rstd;
    channels.output(op.parameters.output("grad_weight", "weight"), row_sum(dy * normalized));
  }
  if (call.has("bias")) channels.output(op.parameters.output("grad_bias", "bias"), row_sum(dy));
  op.rows.emit();
  if (call.has("weight") || call.has("bias")) channels.emit();
}

}  // namespace

void add_group_norm(Registry& registry) {
  const auto image = [](const std::vector<float>& values) { return floats(values, {1, 4, 2}); };
  registry.add(with_backward(
      {.id = "group_norm",
       .category = "normalisation",
       .summary =
           "(input - mean) / sqrt(variance + eps) * weight + bias, over each group of channels of each "
           "sample. `input` is [batch, channels, ...]; `weight` and `bias` are [channels], and may be f32 "
           "beside a half `input`.",
       .inputs = {{"input"}, {"weight", true}, {"bias", true}},
       .outputs = {"out"},
       .attributes = {{"groups",
                       Attribute::Kind::integer,
                       {},
                       "Required: a divisor of the channels. With one channel in each, this is instance "
                       "normalisation."},
                      eps_attribute()},
       .fixtures = {{{{"input", image({1, 2, 4, -3, 0, 0.5, 2, 5})},
                      {"weight", floats({1, 0.5, -2, 3})},
                      {"bias", floats({0, 1, 2, -1})},
                      {"grad_out", image({1, 0, -2, 0.5, 3, 1, 0, 2})}},
                     {{"groups", 2}},
                     {{"out",
                       image({0, 0.392232, 1.588348, 0.2155361, 3.924498, 3.411299, -0.8075502, 3.811246})},
                      {"grad_input", image({0.3677175, 0.03582879, -0.2357166, -0.1678297, -0.7476295,
                                            0.7518439, 0.1182686, -0.122483})},
                      {"grad_weight", floats({0, -3.137856, -3.592397, 3.207497})},
                      {"grad_bias", floats({1, -1.5, 4, 2})}}},
                    {{{"input", floats({1, 7, -4, 4}, {2, 2})}},
                     {{"groups", 1}, {"eps", 0}},
                     {{"out", floats({-1, 1, -1, 1}, {2, 2})}}}},
       .emit = forward},
      {"input", "weight", "bias"}, backward));
}

}  // namespace kiln::ops
