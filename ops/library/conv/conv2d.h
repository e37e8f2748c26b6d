#pragma once

// out[n, o, y, x] = bias[o] + the sum, over the channels c of o's group and over the taps (i, j), of
//     weight[o, c, i, j] * input[n, c, y * stride + i * dilation - padding, x * stride + j * dilation -
//     padding]

#include <cstdint>
#include <limits>
#include <optional>

#include <kiln/op.h>

#include "ops/core/operands.h"

namespace kiln::ops::conv {

inline constexpr std::int64_t longest_axis = std::numeric_limits<std::int32_t>::max();

struct Axis {
  Expr input;
  Expr output;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;  ///< Ahead of the input. `output` says how much follows it.
  std::int64_t dilation = 1;

  /// The pixels from the first that so many neighbouring results read, to the last.
  std::int64_t reach(std::int64_t results) const {
    return (results - 1) * stride + (kernel - 1) * dilation + 1;
  }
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
  /// For a tuning.
  std::string problem(const OpCall& call, std::string_view kernel) const;
};

struct Forward {
  View input;
  View weight;
  std::optional<View> bias;
  Sink out;
};

struct ForInput {
  View weight;
  View grad_out;
  Sink grad_input;
};

struct ForWeight {
  View input;
  View grad_out;
  Sink grad_weight;
};

/// One way to compute the three products.
struct Algorithm {
  void (*forward)(const OpCall&, const Geometry&, const Forward&);
  void (*input_gradient)(const OpCall&, const Geometry&, const ForInput&);
  void (*weight_gradient)(const OpCall&, const Geometry&, const ForWeight&);
};

/// The plain loop nests.
Algorithm serial();
// These three need at least one input channel, and a batch that may hold something.
Algorithm direct();
Algorithm winograd();
Algorithm on_gpu();

enum class Suitability : std::uint8_t { impossible, possible, likely_fastest };
Suitability winograd_suitability(const OpCall& call, const Geometry& geometry);
/// The fastest for the target.
Algorithm fastest(const OpCall& call, const Geometry& geometry);

// The parts of `direct`.
void direct_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);
void direct_input_gradient(const OpCall& call, const Geometry& geometry, const ForInput& tensors);
void direct_weight_gradient(const OpCall& call, const Geometry& geometry, const ForWeight& tensors);

/// Whether each result reads only the pixel at its own position.
inline bool is_pointwise(const Geometry& g) {
  const auto is_plain = [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  };
  return is_plain(g.y) && is_plain(g.x);
}

// Faster forwards than `direct_forward`, for what they suit.
bool suits_depthwise(const OpCall& call, const Geometry& geometry);
void depthwise_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);
bool suits_packed(const OpCall& call, const Geometry& geometry);
void packed_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors);

/// Adds up each channel of NCHW images.
void bias_gradient(const OpCall& call, const View& grad_out, const Sink& grad_bias);

}  // namespace kiln::ops::conv
