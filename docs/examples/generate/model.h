#pragma once

// A language model as one graph, which reads any number of tokens. Its inputs "tokens" and "positions" are
// left to the caller. Its output "logits" scores each token that could follow the last.

#include <string>
#include <vector>

#include <kiln/device.h>
#include <kiln/graph_ops.h>

#include "checkpoint.h"

/// What the architectures share.
class Model {
 public:
  /// Its caches hold `length` tokens. With `rounds` they are of f16, and what a quantised matrix multiplies
  /// is rounded to 8 bits.
  Model(const Checkpoint& checkpoint, kiln::Device device, int length, bool rounds);

  /// As a constant of the graph.
  kiln::Value keep(const std::string& name, const kiln::Tensor& tensor);
  /// In f32. A half type stays so in memory, and ops widen it as they load it.
  kiln::Value weight(const std::string& name, const kiln::Shape& shape);

  /// It is cut into parts if it has more rows than a kernel can address.
  struct Matrix {
    std::vector<kiln::Value> parts;
    std::string format;
    bool rounds;

    /// `x` times its transpose.
    kiln::Value times(const kiln::Value& x) const;
    kiln::Value rows(const kiln::Value& indices) const;
  };
  Matrix matrix(const std::string& name, int rows, int columns);

  /// Adds the keys and values to the layer's cache, and attends to all of that. Each is [count, heads,
  /// depth].
  kiln::Value attend(const std::string& layer, const kiln::Value& q, const kiln::Value& k,
                     const kiln::Value& v);

  const Config& config;
  const int length;
  kiln::Graph graph{"model"};
  kiln::TensorMap tensors;  ///< The graph's other inputs, on the device.
  const kiln::Value tokens, positions;

 private:
  const Checkpoint& checkpoint_;
  kiln::Device device_;
  bool rounds_;
};

// Each gives the logits.
kiln::Value record_gpt2(Model& model);
kiln::Value record_llama(Model& model);
