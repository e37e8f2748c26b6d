#include "network.h"

#include <algorithm>
#include <cmath>
#include <map>

#include <kiln/graph_ops.h>

using kiln::Tensor;
using kiln::Value;

namespace {

using Weights = std::map<std::string, Value>;

/// It is smooth. At a ReLU or a maximum, a rounding error can switch a gradient, and two frameworks drift
/// apart.
Value logits_of(const Value& images, const Weights& w) {
  Value x = silu(conv2d(images, w.at("conv1.weight"), w.at("conv1.bias"), {{"padding", 1}}));
  x = silu(conv2d(x, w.at("conv2.weight"), w.at("conv2.bias"), {{"padding", 1}}));
  x = avg_pool2d(x, {{"kernel_size", 2}});
  return linear(reshape(x, {x.dim(0), -1}), w.at("linear.weight"), w.at("linear.bias"));
}

/// Makes a tensor an input of the graph, and an argument of its program.
Value give(kiln::Graph& graph, kiln::TensorMap& arguments, std::string name, const Tensor& tensor) {
  std::ranges::replace(name, '.', '_');
  arguments.set(name, tensor);
  return graph.input(name, tensor);
}

}  // namespace

kiln::TensorMap random_weights(std::mt19937& random) {
  const std::vector<std::pair<std::string, kiln::Shape>> layers = {
      {"conv1", {16, 1, 3, 3}},
      {"conv2", {32, 16, 3, 3}},
      {"linear", {classes, 32 * (side / 2) * (side / 2)}}};
  kiln::TensorMap weights;
  for (const auto& [name, shape] : layers) {
    const Tensor weight(kiln::f32, shape);
    const Tensor bias(kiln::f32, {shape[0]});
    const float bound = std::sqrt(static_cast<float>(bias.size()) / static_cast<float>(weight.size()));
    std::uniform_real_distribution<float> uniform(-bound, bound);
    for (const Tensor& tensor : {weight, bias})
      std::ranges::generate(tensor.data<float>(), [&] { return uniform(random); });
    weights.set(name + ".weight", weight);
    weights.set(name + ".bias", bias);
  }
  return weights;
}

Trainer::Trainer(const kiln::Device& device, const kiln::CompileOptions& compiling,
                 const kiln::TensorMap& weights, std::int64_t batch) {
  kiln::Graph graph("train");
  const auto zeros = [&](const std::string& name, kiln::DType type, const kiln::Shape& shape) {
    return give(graph, inputs_, name, device.zeros(type, shape));
  };
  const Value images = zeros("images", kiln::f32, {batch, 1, side, side});
  const Value labels = zeros("labels", kiln::i64, {batch});
  const Value rate = zeros("rate", kiln::f32, {});
  const Value steps = zeros("steps", kiln::i32, {});
  Weights named;
  std::vector<Value> all;
  for (const auto& [name, tensor] : weights) {
    weights_.set(name, device.upload(tensor));
    all.push_back(named[name] = give(graph, inputs_, name, weights_[name]));
  }

  const Value loss = cross_entropy(logits_of(images, named), labels, {{"label_smoothing", 0.1}});
  const std::vector<Value> slopes = gradients(loss, all);
  const Value step = steps + 1;
  for (auto slope = slopes.begin(); const auto& [name, tensor] : weights) {
    const Value mean = zeros(name + ".mean", kiln::f32, tensor.shape());
    const Value square = zeros(name + ".square", kiln::f32, tensor.shape());
    const auto next = kiln::call_by_name("adamw", {{"weight", named[name]},
                                                   {"grad", *slope++},
                                                   {"exp_avg", mean},
                                                   {"exp_avg_sq", square},
                                                   {"step", step},
                                                   {"lr", rate}});
    graph.update(named[name], next.at("out"));
    graph.update(mean, next.at("new_exp_avg"));
    graph.update(square, next.at("new_exp_avg_sq"));
  }
  graph.update(steps, step);
  graph.output("loss", loss);
  launch_ = device.compile(graph.program({.target = device.target()}), compiling).bind(inputs_);
}

float Trainer::step(const Digits& batch, float rate) {
  inputs_["images"].copy_from(batch.images);
  inputs_["labels"].copy_from(batch.labels);
  inputs_["rate"].copy_from(Tensor::of<float>({rate}, {}));
  launch_->start();
  return launch_->outputs()["loss"].to_vector<float>()[0];
}

std::int64_t count_correct(const kiln::Device& device, const kiln::CompileOptions& compiling,
                           const kiln::TensorMap& weights, const Digits& digits) {
  kiln::Graph graph("test");
  kiln::TensorMap inputs;
  Weights named;
  for (const auto& [name, tensor] : weights) named[name] = give(graph, inputs, name, tensor);
  const Value images = graph.input("images", kiln::f32, {"count", 1, side, side});
  const Value labels = graph.input("labels", kiln::i64, {"count"});
  graph.output("correct", sum(cast(kiln::i32, argmax(logits_of(images, named), {{"axis", 1}}) == labels)));
  const kiln::Executable test = device.compile(graph.program({.target = device.target()}), compiling);

  constexpr std::int64_t at_once = 256;
  std::int64_t correct = 0;
  for (std::int64_t first = 0; first < digits.count(); first += at_once) {
    const std::int64_t end = std::min(first + at_once, digits.count());
    inputs.set("images", digits.images.slice(0, first, end));
    inputs.set("labels", digits.labels.slice(0, first, end));
    correct += test.run(inputs)["correct"].get(0).to_int();
  }
  return correct;
}
