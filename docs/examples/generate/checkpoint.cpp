#include "checkpoint.h"

#include <cmath>

#include <fmt/ranges.h>
#include <kiln/error.h>

void Checkpoint::reject(const std::string& problem) const {
  throw kiln::Error(
      kiln::ErrorCode::invalid_file, problem,
      "fetch a GPT-2 or a Llama into a new FOLDER, and give that: `pip install huggingface_hub`, then `hf "
      "download distilbert/distilgpt2 config.json model.safetensors tokenizer.json --local-dir "
      "FOLDER`.",
      {path_});
}

std::vector<double> Checkpoint::frequencies(double theta) const {
  if (!(theta >= 1) || config_.depth % 2 != 0 || config_.depth == 0)
    reject("rotary positions need a base of at least 1, and heads of an even width");
  std::vector<double> all;
  for (int i = 0; i < config_.depth; i += 2) all.push_back(std::pow(theta, -1.0 * i / config_.depth));
  return all;
}

Weight Checkpoint::checked(const std::string& name, const Weight& weight, const kiln::Shape& shape) const {
  const kiln::Tensor& tensor = weight.tensor;
  // The ops check the length of a row of blocks.
  const bool fits = weight.format.empty()
                        ? tensor.shape() == shape && is_float(tensor.dtype())
                        : shape.size() == 2 && tensor.shape().size() == 2 && tensor.shape()[0] == shape[0];
  if (!fits) {
    reject(fmt::format("`{}` is {}[{}], but the model's sizes call for floats of shape [{}]", name,
                       name_of(tensor.dtype()), fmt::join(tensor.shape(), ", "), fmt::join(shape, ", ")));
  }
  return tensor.dtype() == kiln::f64 ? Weight{tensor.cast(kiln::f32)} : weight;
}
