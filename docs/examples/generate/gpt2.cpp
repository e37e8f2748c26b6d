#include "gpt2.h"

#include <algorithm>
#include <numeric>

#include <kiln/evaluate.h>
#include <kiln/graph_ops.h>

using kiln::Tensor;
using kiln::Value;

Gpt2::Gpt2(const ModelFolder& folder, kiln::Device device, bool check)
    : folder_(folder), config_(folder.config()), device_(std::move(device)), check_(check) {
  record();
  program_ = graph_.program({.target = device_.target()});
  compiled_ = device_.compile(*program_);
}

void Gpt2::record() {
  const Value tokens = graph_.input("tokens", kiln::i32, {"count"});
  const Value positions = graph_.input("positions", kiln::i32, {"count"});

  // The table of tokens may be more than a kernel can address, and is then cut into parts.
  const Tensor table = folder_.weight("wte.weight", {config_.vocabulary, config_.width});
  const auto fitting = static_cast<int>(std::min<std::uint64_t>(
      device_.max_buffer_bytes() / sizeof(float) / static_cast<std::uint64_t>(config_.width),
      table.shape()[0]));
  std::vector<Value> parts;
  Value x;
  for (int first = 0; first < config_.vocabulary; first += fitting) {
    const int rows = std::min(fitting, config_.vocabulary - first);
    parts.push_back(keep("wte_" + std::to_string(first), table.slice(0, first, first + rows)));
    const Value row = kiln::call("clamp", {tokens - first}, {{"min", 0}, {"max", rows - 1}});
    const Value found = embedding(row, parts.back());
    x = first == 0 ? found : where(reshape(tokens, {"count", 1}) < first, x, found);
  }
  x = x + embedding(positions, weight("wpe.weight", {config_.context, config_.width}));

  for (int layer = 0; layer < config_.layers; ++layer) {
    const std::string name = "h." + std::to_string(layer);
    x = x + attend(norm(x, name + ".ln_1"), positions, name + ".attn");
    const Value hidden = dense(norm(x, name + ".ln_2"), name + ".mlp.c_fc", config_.hidden);
    x = x + dense(gelu(hidden, {{"approximate", "tanh"}}), name + ".mlp.c_proj", config_.width);
  }

  const Value last = norm(reshape(slice(x, 0, {.start = -1}), {config_.width}), "ln_f");
  for (Value& part : parts) part = linear(last, part);
  const Value logits = concat(parts, 0);
  graph_.output("logits", logits);
  graph_.output("next", argmax(logits));
}

Value Gpt2::attend(const Value& x, const Value& positions, const std::string& name) {
  const int depth = config_.width / config_.heads;
  const Value all =
      reshape(dense(x, name + ".c_attn", 3 * config_.width), {"count", 3 * config_.heads, depth});
  // The queries, the keys or the values: [heads, count, depth].
  const auto third = [&](std::int64_t i) {
    return transpose(slice(all, 1, {i * config_.heads, (i + 1) * config_.heads}), {1, 0, 2});
  };
  const auto with_earlier = [&](const std::string& what, const Value& fresh) {
    const Value cache = keep(name + what, device_.zeros(kiln::f32, {config_.heads, config_.context, depth}));
    Value filled = update_slice(cache, fresh, slice(positions, 0, {.end = 1}), {{"axis", 1}});
    graph_.update(cache, filled);
    return filled;
  };
  const Value keys = with_earlier(".keys", third(1));
  const Value values = with_earlier(".values", third(2));
  const Value length = slice(positions, 0, {.start = -1}) + 1;
  const Value heads = attention(third(0), keys, values, {}, length, {{"causal", true}});
  return dense(reshape(transpose(heads, {1, 0, 2}), {"count", config_.width}), name + ".c_proj",
               config_.width);
}

Value Gpt2::dense(const Value& x, const std::string& name, int outputs) {
  const Value product = matmul(x, weight(name + ".weight", {*x.dim(-1).number(), outputs}));
  return product + weight(name + ".bias", {outputs});
}

Value Gpt2::norm(const Value& x, const std::string& name) {
  const Value gain = weight(name + ".weight", {config_.width});
  return layer_norm(x, gain, weight(name + ".bias", {config_.width}), {{"eps", config_.epsilon}});
}

Value Gpt2::weight(const std::string& name, const kiln::Shape& shape) {
  return keep(name, folder_.weight(name, shape));
}

Value Gpt2::keep(const std::string& name, const Tensor& tensor) {
  std::string identifier = name;
  std::ranges::replace(identifier, '.', '_');
  tensors_.set(identifier, tensor.device() == device_.name() ? tensor : device_.upload(tensor));
  return graph_.input(identifier, tensor);
}

int Gpt2::read(const std::vector<int>& tokens, int position) {
  if (!step_ || tensors_["tokens"].size() != tokens.size()) {
    for (const char* name : {"tokens", "positions"})
      tensors_.set(name, device_.zeros(kiln::i32, {std::ssize(tokens)}));
    step_ = compiled_->bind(tensors_);
  }
  std::vector<int> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), position);
  tensors_["tokens"].copy_from(Tensor::of(tokens));
  tensors_["positions"].copy_from(Tensor::of(positions));
  if (check_) {
    kiln::TensorMap on_host;
    for (const auto& [name, tensor] : tensors_)
      on_host.set(name, tensor.device() == "cpu" ? tensor : tensor.to_host());
    evaluate(*program_, on_host);
  }
  step_->start();
  return static_cast<int>(step_->outputs()["next"].to_vector<std::int64_t>()[0]);
}
