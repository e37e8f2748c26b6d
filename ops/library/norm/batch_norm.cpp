// batch_norm, which normalises each channel: by the batch's statistics in training, else by running ones.

#include <cmath>

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"
#include "ops/library/family.h"
#include "ops/library/library.h"
#include "ops/library/norm/moments.h"

namespace kiln::ops {

namespace {

/// What the forward and the backward have in common.
struct Batch {
  TensorType type;
  Dims shape;
  Expr samples;  ///< Of one channel.
  bool is_training;
  Rows rows;
  Parameters parameters;
  Line x;

  /// Where nothing is summed over the batch, a row is one image's channel, and rows follow the memory.
  Batch(const OpCall& call, bool sums)
      : type(call.type("input")),
        shape(batch_channels_pixels(call)),
        samples(product(Dims{shape[0], shape[2]})),
        is_training(call.attributes().flag("training")),
        rows(call, {type.dtype, shape}, sums ? std::vector<std::size_t>{0, 2} : std::vector<std::size_t>{2}),
        parameters(call, {shape[1]}, "one number for each channel of `input`, which is " + format(type.shape),
                   {shape[1], cast(u32, 1)}),
        x(rows.input(call.input("input").reshape(shape))) {
    if (call.has("running_mean") != call.has("running_var") || (!is_training && !call.has("running_mean"))) {
      throw Error(
          ErrorCode::missing_argument,
          fmt::format("the input `{}` is not given",
                      call.has("running_mean") ? "running_var" : "running_mean"),
          "give both `running_mean` and `running_var`; only with training=true may both be left out.");
    }
    if (!is_training) return;
    call.require(samples != 1,
                 fmt::format("training needs more than one value for each channel, but `input` is {}",
                             format(type.shape)),
                 ErrorCode::shape_mismatch, "give a larger batch, or use training=false.");
  }

  Line running(const std::string& name) { return parameters.load(rows, name).value_or(0); }
};

void update_running_statistics(const OpCall& call, Batch& op, const Moments& moments) {
  const double momentum = call.attributes().number("momentum");
  expect_attribute(call, "momentum", std::isfinite(momentum), "finite");
  const DType type = op.rows.type();
  const auto update = [&](const std::string& name, const Line& observed) {
    const Line old = op.running(name);
    const Line mixed = observed * cast(type, momentum) + old * cast(type, 1 - momentum);
    op.rows.output(op.parameters.output("new_" + name, name), select(op.samples == 0, old, mixed));
  };
  update("running_mean", moments.rough_mean + moments.correction);
  update("running_var", moments.variance * (op.rows.count() / (op.rows.count() - 1)));
}

void forward(const OpCall& call) {
  Batch op(call, call.attributes().flag("training"));
  const Sink out = call.output("out", op.type).reshape(op.shape);
  if (op.is_training) {
    const Moments moments(op.rows, op.x, epsilon(call));
    op.rows.output(out, op.parameters.affine(op.rows, moments.normalized));
    if (call.has("running_mean")) update_running_statistics(call, op, moments);
  } else {
    const Line deviation = op.x - op.running("running_mean");
    op.rows.output(
        out, op.parameters.affine(op.rows, deviation * rsqrt(op.running("running_var") + epsilon(call))));
  }
  op.rows.emit();
}

void backward(const OpCall& call) {
  Batch op(call, true);
  const Line dy = op.rows.input(grad_out(call, op.type).reshape(op.shape));
  const auto store = [&](const Line& unscaled, const Line& rstd, const Line& grad_weight,
                         const Line& grad_bias) {
    const Line scale = op.parameters.weighted(op.rows, rstd);
    op.rows.output(call.output("grad_input", op.type).reshape(op.shape), unscaled * scale);
    if (call.has("weight")) op.rows.output(op.parameters.output("grad_weight", "weight"), grad_weight);
    if (call.has("bias")) op.rows.output(op.parameters.output("grad_bias", "bias"), grad_bias);
  };
  if (op.is_training) {
    const Moments moments(op.rows, op.x, epsilon(call));
    const MomentsGradient gradient(op.rows, moments, dy);
    store(gradient.unscaled, moments.rstd, gradient.sum_with_normalized, gradient.sum);
  } else {
    const Line rstd = rsqrt(op.running("running_var") + epsilon(call));
    store(dy, rstd, row_sum(dy * (op.x - op.running("running_mean"))) * rstd, row_sum(dy));
  }
  op.rows.emit();
}

}  // namespace

void add_batch_norm(Registry& registry) {
  const auto with_parameters = [](const Tensor& input, const Tensor& grad_out) {
    return TensorMap{{"input", input},
                     {"weight", floats({1, 0.5, -2})},
                     {"bias", floats({0, 1, 2})},
                     {"running_mean", floats({0, 1, 2})},
                     {"running_var", floats({1, 4, 0.25})},
                     {"grad_out", grad_out}};
  };
  const auto matrix = [](const std::vector<float>& values) { return floats(values, {2, 3}); };
  const auto batch = [](const std::vector<float>& values) { return floats(values, {2, 3, 2}); };
  registry.add(with_backward(
      {.id = "batch_norm",
       .category = "normalisation",
       .summary = "(input - mean) / sqrt(variance + eps) * weight + bias, for each channel of [batch, "
                  "channels, ...]. "
                  "The other inputs are [channels], and may be f32 beside a half `input`.",
       .inputs = {{"input"}, {"weight", true}, {"bias", true}, {"running_mean", true}, {"running_var", true}},
       .outputs = {"out", "new_running_mean", "new_running_var"},
       .attributes =
           {{"training", Attribute::Kind::flag, false,
             "Whether to use the batch's mean and variance, and to give new running ones if those are "
             "given. Otherwise the running ones are used, and `out` is the only result."},
            {"momentum", Attribute::Kind::number, 0.1,
             "The share of the batch's mean and unbiased variance in the new running ones."},
            eps_attribute()},
       .fixtures = {{with_parameters(batch({1, 2, 4, -3, 0, 0.5, 2, 5, -1, 1, 3, -2}),
                                     batch({1, 0, -2, 0.5, 3, 1, 0, 2, 1, 1, -1, 0.5})),
                     {{"training", true}},
                     {{"out", batch({-0.9999978, -0.3333326, 1.725052, 0.3716218, 2.421117, 1.859628,
                                     -0.3333326, 1.666663, 0.7583161, 1.14501, -0.9478175, 4.667073})},
                      {"new_running_mean", floats({0.25, 0.925, 1.8375})},
                      {"new_running_var", floats({1.2, 4.491667, 0.6479167})},
                      {"grad_input",
                       batch({0.5555526, -0.3703701, -0.14998, -0.1535932, -2.226595, -0.1936167, -0.3703701,
                              0.1851877, 0.08221784, 0.2213553, 0.9874498, 1.432762})},
                      {"grad_weight", floats({2.333328, -3.721933, -2.702166})},
                      {"grad_bias", floats({3, 0.5, 3.5})}}},
                    {with_parameters(matrix({1, 2, 4, -3, 0, 0.5}), matrix({1, 0, -2, 0.5, 3, 1})),
                     {},
                     {{"out", matrix({0.999995, 1.25, -5.99984, -2.999985, 0.7500003, 7.99988})},
                      {"grad_input", matrix({0.999995, 0, 7.99984, 0.4999975, 0.7499991, -3.99992})},
                      {"grad_weight", floats({-0.4999975, -1.499998, -10.99978})},
                      {"grad_bias", floats({1.5, 3, -1})}}}},
       .emit = forward},
      {"input", "weight", "bias"}, backward));
}

}  // namespace kiln::ops
