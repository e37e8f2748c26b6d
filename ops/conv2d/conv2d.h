#pragma once

// out[n, o, y, x] = bias[o] + the sum, over the channels c of o's group and over the taps (i, j), of
//     weight[o, c, i, j] * input[n, c, y * stride + i * dilation - padding, x * stride + j * dilation -
//     padding]

#include <cstdint>
#include <optional>

#include <kiln/op.h>

namespace kiln::ops::conv {

struct Axis {
  Expr input;
  Expr output;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;  ///< Ahead of the input. `output` says how much follows it.
  std::int64_t dilation = 1;
};

/// The sizes of a convolution that has been checked. Each Expr is a u32, and the padded input fits an i32.
struct Geometry {
  Expr batch;
  std::int64_t groups = 1;
  std::int64_t inputs = 1;   ///< Channels, in one group.
  std::int64_t outputs = 1;  ///< Channels, in one group.
  Axis y;
  Axis x;

  Dims input_shape() const { return {batch, cast(u32, groups * inputs), y.input, x.input}; }
  Dims output_shape() const { return {batch, cast(u32, groups * outputs), y.output, x.output}; }
};

struct Forward {
  View input;
  View weight;
  std::optional<View> bias;
  Sink out;
};

struct Backward {
  View input;
  View weight;
  View grad_out;
  Sink grad_input;
  Sink grad_weight;
  Sink grad_bias;
};

/// The plain loop nests.
void serial_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);
void serial_backward(const OpCall& call, const Geometry& geometry, const Backward& tensors);

// The tiled kernels, for a CPU and for a GPU, which need at least one input channel.
void tiled_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);
void tiled_input_gradient(const OpCall& call, const Geometry& geometry, const Backward& tensors);
void tiled_weight_gradient(const OpCall& call, const Geometry& geometry, const Backward& tensors);
void tiled_bias_gradient(const OpCall& call, const Geometry& geometry, const Backward& tensors);
void gpu_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);
void gpu_backward(const OpCall& call, const Geometry& geometry, const Backward& tensors);

/// Whether these three can stand in for the tiled kernels, and are faster.
bool suits_winograd(const OpCall& call, const Geometry& geometry);
void winograd_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);
void winograd_input_gradient(const OpCall& call, const Geometry& geometry, const Backward& tensors);
void winograd_weight_gradient(const OpCall& call, const Geometry& geometry, const Backward& tensors);

/// An element, in the type to compute in.
inline Expr widened(const View& view, const Dims& indices, const Site& site = {}) {
  return cast(compute_type(view.dtype()), view.load(indices, site));
}

}  // namespace kiln::ops::conv
