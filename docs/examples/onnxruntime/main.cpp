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

// An ONNX file is a Protocol Buffers message. The numbers below are those of the fields in onnx.proto.

std::string varint(std::size_t value) {
  return value < 128 ? std::string(1, static_cast<char>(value))
                     : static_cast<char>(value | 128) + varint(value >> 7);
}
std::string field(std::size_t number, std::size_t value) { return varint(number << 3) + varint(value); }
std::string field(std::size_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string floats(const std::string& name) {
  return field(1, name) + field(2, field(1, field(1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)));
}

std::string node(const std::string& domain, const std::string& op, const std::vector<std::string>& inputs,
                 const std::string& output) {
  std::string bytes = field(2, output) + field(4, op) + field(7, domain);
  for (const std::string& input : inputs) bytes += field(1, input);
  return field(1, bytes);
}

/// y = x + norm(relu(x), weight), for any shape.
Ort::Session session_with(const std::string& domain, const std::string& norm, const Ort::Env& engine,
                          const Ort::SessionOptions& options) {
  const std::string graph = node("", "Relu", {"x"}, "positive") +
                            node(domain, norm, {"positive", "weight"}, "normal") +
                            node("", "Add", {"x", "normal"}, "y") + field(2, "example") +
                            field(11, floats("x")) + field(11, floats("weight")) + field(12, floats("y"));
  const std::string opsets = field(8, field(2, 23)) + field(8, field(1, "kiln") + field(2, 1));
  const std::string model = field(1, 11) + field(7, graph) + opsets;
  return {engine, model.data(), model.size(), options};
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
  return {first, first + y[0].GetTensorTypeAndShapeInfo().GetElementCount()};
}

std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

}  // namespace

int main(int count, char** words) try {
  const Ort::Env engine;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  Ort::Session own = session_with("", "RMSNormalization", engine, options);

  const std::ptrdiff_t before = count_threads();
  const auto pool = std::make_shared<SessionThreads>(threads);
  const KilnOp op({kiln::read_kir(count > 1 ? words[1] : "rms_norm.kir"), pool});
  const std::ptrdiff_t started = count_threads() - before;
  Ort::CustomOpDomain domain("kiln");
  domain.Add(&op);
  options.Add(domain);
  Ort::Session with_kiln = session_with("kiln", "rms_norm", engine, options);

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
