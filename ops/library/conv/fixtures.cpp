#include "ops/library/conv/fixtures.h"

#include <vector>

namespace kiln::ops::conv {

namespace {

/// A tensor of rank 4, as doubles.
class Doubles {
 public:
  explicit Doubles(const Tensor& tensor)
      : tensor_(tensor), shape_(tensor.shape()), values_(tensor.data<double>()) {}

  std::int64_t dim(std::size_t axis) const { return shape_[axis]; }
  double& operator()(std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d) const {
    return values_[static_cast<std::size_t>(((a * shape_[1] + b) * shape_[2] + c) * shape_[3] + d)];
  }
  Tensor as(DType type) const { return tensor_.cast(type); }

 private:
  Tensor tensor_;
  Shape shape_;
  std::span<double> values_;
};

std::vector<std::int64_t> pair_of(const Attributes& attributes, std::string_view name,
                                  std::int64_t otherwise) {
  return attributes.contains(name) ? attributes.integers(name, 2) : std::vector{otherwise, otherwise};
}

TensorMap only(const TensorMap& tensors, const std::vector<std::string>& names) {
  TensorMap chosen;
  for (const std::string& name : names) {
    if (tensors.contains(name)) chosen.set(name, tensors[name]);
  }
  return chosen;
}

}  // namespace

TensorMap loop_nest(const TensorMap& tensors, const Attributes& attributes) {
  const auto stride = pair_of(attributes, "stride", 1);
  const auto padding = pair_of(attributes, "padding", 0);
  const auto dilation = pair_of(attributes, "dilation", 1);
  const Doubles input(tensors["input"].cast(f64));
  const Doubles weight(tensors["weight"].cast(f64));
  const Doubles grad_out(tensors["grad_out"].cast(f64));
  const Doubles out(Tensor(f64, tensors["grad_out"].shape()));
  const Doubles grad_input(Tensor(f64, tensors["input"].shape()));
  const Doubles grad_weight(Tensor(f64, tensors["weight"].shape()));
  const Doubles grad_bias(Tensor(f64, {weight.dim(0), 1, 1, 1}));
  const std::int64_t group_outputs = weight.dim(0) / pair_of(attributes, "groups", 1)[0];

  const auto visit = [&](std::int64_t n, std::int64_t o, std::int64_t y, std::int64_t x) {
    if (tensors.contains("bias"))
      out(n, o, y, x) = tensors["bias"].get(static_cast<std::size_t>(o)).to_double();
    grad_bias(o, 0, 0, 0) += grad_out(n, o, y, x);
    for (std::int64_t c = 0; c < weight.dim(1); ++c) {
      const std::int64_t channel = o / group_outputs * weight.dim(1) + c;
      for (std::int64_t i = 0; i < weight.dim(2); ++i) {
        for (std::int64_t j = 0; j < weight.dim(3); ++j) {
          const std::int64_t row = y * stride[0] + i * dilation[0] - padding[0];
          const std::int64_t column = x * stride[1] + j * dilation[1] - padding[1];
          if (row < 0 || row >= input.dim(2) || column < 0 || column >= input.dim(3)) continue;
          out(n, o, y, x) += weight(o, c, i, j) * input(n, channel, row, column);
          grad_input(n, channel, row, column) += weight(o, c, i, j) * grad_out(n, o, y, x);
          grad_weight(o, c, i, j) += input(n, channel, row, column) * grad_out(n, o, y, x);
        }
      }
    }
  };
  for (std::int64_t image = 0; image < out.dim(0) * out.dim(1); ++image) {
    for (std::int64_t pixel = 0; pixel < out.dim(2) * out.dim(3); ++pixel) {
      visit(image / out.dim(1), image % out.dim(1), pixel / out.dim(3), pixel % out.dim(3));
    }
  }
  const DType type = tensors["input"].dtype();
  return {{"out", out.as(type)},
          {"grad_input", grad_input.as(type)},
          {"grad_weight", grad_weight.as(type)},
          {"grad_bias", grad_bias.as(type).reshape({weight.dim(0)})}};
}

Tensor sawtooth(Shape shape, int period, int offset) {
  Tensor tensor(f32, std::move(shape));
  std::int64_t i = 0;
  for (float& element : tensor.data<float>()) element = static_cast<float>(i++ % period - offset);
  return tensor;
}

void add_fixtures(OpDef& forward, OpDef& backward) {
  const auto add = [&](const Shape& input, const Shape& weight, const Shape& out,
                       const Attributes& attributes) {
    TensorMap tensors = {{"input", sawtooth(input, 7, 3)},
                         {"weight", sawtooth(weight, 5, 2)},
                         {"grad_out", sawtooth(out, 6, 2)}};
    if (attributes.contains("groups")) tensors.set("bias", sawtooth({weight[0]}, 4, 1));
    const TensorMap expected = loop_nest(tensors, attributes);
    forward.fixtures.push_back(
        {only(tensors, {"input", "weight", "bias"}), attributes, only(expected, forward.outputs)});
    backward.fixtures.push_back({tensors, attributes, only(expected, backward.outputs)});
  };
  add({1, 2, 4, 4}, {3, 2, 3, 3}, {1, 3, 4, 4}, {{"padding", 1}});
  add({1, 2, 4, 4}, {3, 2, 3, 3}, {1, 3, 2, 2}, {{"padding", 1}, {"stride", 2}});
  add({1, 2, 4, 4}, {3, 2, 3, 3}, {1, 3, 2, 2}, {{"padding", 1}, {"stride", 2}, {"algorithm", "serial"}});
  add({2, 4, 6, 5}, {36, 2, 2, 3}, {2, 36, 2, 5},
      {{"stride", {3, 1}}, {"padding", {0, 2}}, {"dilation", 2}, {"groups", 2}});
}

}  // namespace kiln::ops::conv
