// Runs a model in which rms_norm.kir stands between ONNX Runtime's own operators, and holds it against the
// engine's RMSNormalization.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <random>

#include <kiln/files.h>

#include "custom_op.h"

namespace {

constexpr int threads = 2;
constexpr std::int64_t width = 576;

std::vector<Ort::ValueInfo> floats(const std::vector<std::pair<std::string, kiln::Shape>>& tensors) {
  std::vector<Ort::ValueInfo> all;
  for (const auto& [name, shape] : tensors) {
    const Ort::TensorTypeAndShapeInfo tensor(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, shape);
    all.emplace_back(name, Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
  }
  return all;
}

/// x + norm(relu(x), weight), for any number of rows.
Ort::Model model_with(const std::string& domain, const std::string& norm) {
  Ort::Graph graph;
  auto inputs = floats({{"x", {-1, width}}, {"weight", {width}}});
  auto outputs = floats({{"y", {-1, width}}});
  graph.SetInputs(inputs);
  graph.SetOutputs(outputs);
  std::array nodes = {Ort::Node("Relu", "", "relu", {"x"}, {"positive"}),
                      Ort::Node(norm, domain, "norm", {"positive", "weight"}, {"normal"}),
                      Ort::Node("Add", "", "add", {"x", "normal"}, {"y"})};
  for (Ort::Node& node : nodes) graph.AddNode(node);
  Ort::Model model({{"", 23}, {"kiln", 1}});
  model.AddGraph(graph);
  return model;
}

Ort::Value random_tensor(const kiln::Shape& shape, std::mt19937& random) {
  Ort::Value tensor =
      Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::normal_distribution<float> normal;
  std::generate_n(tensor.GetTensorMutableData<float>(), tensor.GetTensorSizeInBytes() / sizeof(float),
                  [&] { return normal(random); });
  return tensor;
}

std::vector<float> run(Ort::Session& session, const std::array<Ort::Value, 2>& inputs) {
  const std::array names = {"x", "weight"};
  const char* const output = "y";
  const auto y = session.Run(Ort::RunOptions(), names.data(), inputs.data(), inputs.size(), &output, 1);
  const auto* first = y[0].GetTensorData<float>();
  return {first, first + y[0].GetTensorSizeInBytes() / sizeof(float)};
}

std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

}  // namespace

int main(int count, char** words) try {
  const Ort::Env engine;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  Ort::Session own(engine, model_with("", "RMSNormalization"), options);

  const std::ptrdiff_t before = count_threads();
  const auto pool = std::make_shared<SessionThreads>(threads);
  const KilnOp op({kiln::read_kir(count > 1 ? words[1] : "rms_norm.kir"), pool});
  const std::ptrdiff_t started = count_threads() - before;
  Ort::CustomOpDomain domain("kiln");
  domain.Add(&op);
  options.Add(domain);
  Ort::Session with_kiln(engine, model_with("kiln", "rms_norm"), options);

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same numbers each time
  bool all_agree = true;
  for (const std::int64_t rows : {3, 2048, 0, 1, 500}) {
    const std::array inputs = {random_tensor({rows, width}, random), random_tensor({width}, random)};
    const bool agrees = std::ranges::equal(run(with_kiln, inputs), run(own, inputs), [](float a, float b) {
      return std::abs(a - b) <= 1e-5F * (1 + std::abs(b));
    });
    std::printf("%d rows: %s\n", static_cast<int>(rows), agrees ? "the same" : "different");
    all_agree &= agrees;
  }
  std::printf("kiln started %td threads, and gave the engine's %d loops\n", started, pool->loops.load());
  return all_agree && started == 0 && pool->loops > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
