#pragma once

// GPT-2 as one graph, which is compiled once and reads any number of tokens.

#include <optional>
#include <vector>

#include <kiln/device.h>
#include <kiln/graph.h>

#include "model_folder.h"

class Gpt2 {
 public:
  /// With `check`, each step first runs on the reference evaluator, which throws any fault.
  Gpt2(const ModelFolder& folder, kiln::Device device, bool check);

  /// Reads tokens that stand at `position` and on, after those that it has read before, and returns the
  /// likeliest to follow them.
  int read(const std::vector<int>& tokens, int position);
  /// That token's scores, and every other's.
  const kiln::Tensor& logits() const { return step_->outputs()["logits"]; }
  /// Times the last `read` again, step by step.
  kiln::Profile profile() const { return step_->profile(5); }

 private:
  void record();
  kiln::Value attend(const kiln::Value& x, const kiln::Value& positions, const std::string& name);
  kiln::Value dense(const kiln::Value& x, const std::string& name, int outputs);
  kiln::Value norm(const kiln::Value& x, const std::string& name);
  kiln::Value weight(const std::string& name, const kiln::Shape& shape);
  kiln::Value keep(const std::string& name, const kiln::Tensor& tensor);

  const ModelFolder& folder_;
  const Config& config_;
  kiln::Device device_;
  bool check_;
  kiln::Graph graph_{"gpt2"};
  kiln::TensorMap tensors_;  // The graph's inputs, on the device.
  std::optional<kiln::Program> program_;
  std::optional<kiln::Executable> compiled_;
  std::optional<kiln::Launch> step_;  // For as many tokens as were last read.
};
