#pragma once

// Runs a model, which is compiled once, on any number of tokens at a time.

#include <optional>
#include <span>
#include <vector>

#include "model.h"

class Decoder {
 public:
  /// With `check`, each step first runs on the reference evaluator, which throws any fault.
  Decoder(const Model& model, kiln::Device device, const kiln::CompileOptions& compiling, bool invariant,
          bool check);

  /// Reads tokens that stand at `position` and on, after those that it has read before, and scores each token
  /// that could follow them.
  std::vector<float> read(std::span<const int> tokens, int position);
  /// Times the last `read` again, step by step.
  kiln::Profile profile() const { return step_->profile(5); }

 private:
  kiln::Device device_;
  kiln::TensorMap tensors_;
  std::optional<kiln::Program> program_;  // It is large, and kept only to be checked.
  kiln::Executable compiled_;
  std::optional<kiln::Launch> step_;  // For as many tokens as were last read.
};
