#pragma once

// Two convolutions, a pooling and a linear layer. The weights have the names and shapes that PyTorch gives
// them.

#include <optional>
#include <random>

#include <kiln/device.h>

#include "digits.h"

/// Drawn as PyTorch draws them.
kiln::TensorMap random_weights(std::mt19937& random);

/// A step is one launch: the loss, its gradients, and AdamW on state that stays on the device.
class Trainer {
 public:
  Trainer(const kiln::Device& device, const kiln::CompileOptions& compiling, const kiln::TensorMap& weights,
          std::int64_t batch);

  /// Returns the loss before the step.
  float step(const Digits& batch, float rate);
  /// On the device, and changed by each step.
  const kiln::TensorMap& weights() const { return weights_; }
  /// Takes more steps on the last batch, and times their kernels.
  kiln::Profile profile() const { return launch_->profile(9); }

 private:
  kiln::TensorMap weights_;
  kiln::TensorMap inputs_;
  std::optional<kiln::Launch> launch_;
};

std::int64_t count_correct(const kiln::Device& device, const kiln::CompileOptions& compiling,
                           const kiln::TensorMap& weights, const Digits& digits);
