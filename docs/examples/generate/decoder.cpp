#include "decoder.h"

#include <malloc.h>

#include <numeric>

#include <kiln/evaluate.h>

using kiln::Tensor;

Decoder::Decoder(const Model& model, kiln::Device device, const kiln::CompileOptions& compiling,
                 bool invariant, bool check)
    : device_(std::move(device)),
      tensors_(model.tensors),
      program_(model.graph.program({.target = device_.target(), .invariant = invariant})),
      compiled_(device_.compile(*program_, compiling)) {
  if (!check) program_.reset();
}

std::vector<float> Decoder::read(std::span<const int> tokens, int position) {
  if (!step_ || tensors_["tokens"].size() != tokens.size()) {
    for (const char* name : {"tokens", "positions"})
      tensors_.set(name, device_.zeros(kiln::i32, {std::ssize(tokens)}));
    if (step_) step_->rebind({{"tokens", tensors_["tokens"]}, {"positions", tensors_["positions"]}});
  }
  if (!step_) {
    malloc_trim(0);  // What the compiler has freed would otherwise stay beside the packed weights.
    step_ = compiled_.bind(tensors_);
  }
  std::vector<int> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), position);
  tensors_["tokens"].copy_from(Tensor::of(std::vector(tokens.begin(), tokens.end())));
  tensors_["positions"].copy_from(Tensor::of(positions));
  if (program_) {
    kiln::TensorMap on_host;
    for (const auto& [name, tensor] : tensors_)
      on_host.set(name, tensor.device() == "cpu" ? tensor : tensor.to_host());
    evaluate(*program_, on_host);
  }
  step_->start();
  return step_->outputs()["logits"].to_vector<float>();
}
