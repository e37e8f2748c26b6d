// Ops and graphs whose inputs are constant.

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

/// The results of a second launch, which would show what the first had spoiled.
Launch launched(const Device& on, const Program& program, const TensorMap& inputs) {
  Arguments arguments;
  for (const auto& [name, tensor] : inputs) arguments.push_back({name, on.upload(tensor)});
  Launch launch = on.compile(program).bind(arguments);
  launch.start();
  launch.start();
  return launch;
}

TensorMap results_of(const Launch& launch) {
  TensorMap results;
  for (const auto& [name, tensor] : launch.outputs()) results.set(name, tensor.to_host());
  return results;
}

/// Small, so that sums are exact in any order.
Tensor integers(DType type, const Shape& shape, std::uint64_t seed) {
  return random_tensor(f32, shape, seed).cast(i8).cast(type);
}

TEST_CASE("a batch norm that is folded into a layer leaves the step") {
  Graph graph("folded");
  const Value x = graph.input("x", f32, {"rows", 2});
  const Value w = graph.weight("w", f32, {3, 2}), variance = graph.weight("variance", f32, {3});
  const Value mean = graph.weight("mean", f32, {3});
  const Value scale = 8 / sqrt(variance);
  graph.output("y", relu(linear(x, w * reshape(scale, {3, 1})) - mean * scale));
  for (const Device& on : devices()) {
    const Launch launch = launched(on, graph.program({.target = on.target()}),
                                   {{"x", Tensor::of<float>({1, 2}, {1, 2})},
                                    {"w", Tensor::of<float>({1, 2, 3, 4, 5, 6}, {3, 2})},
                                    {"variance", Tensor::of<float>({4, 16, 64})},
                                    {"mean", Tensor::of<float>({1, 20, 3})}});
    CHECK_EQ(launch.outputs()["y"].to_vector<float>(), std::vector<float>{16, 0, 14});
    const Profile profile = launch.profile();
    REQUIRE_EQ(profile.steps().size(), 1);
    CHECK_EQ(profile.steps()[0].ops, std::vector<std::string>{"linear", "sub", "relu"});
    CHECK_EQ(launch.constant_bytes(), 4 * (6 + 3));
  }
}

TEST_CASE("what would take more memory than its weights is not kept, and halves are packed as halves") {
  const Device& cpu = device("cpu");
  const auto kept = [&](DType type, const std::function<Value(const Value& x, const Value& w)>& model) {
    Graph graph("g");
    const Value x = graph.input("x", f32, {"rows", 128});
    graph.output("y", model(x, graph.weight("w", type, {128, 128})));
    const TensorMap inputs = {{"x", integers(f32, {128, 128}, 1)}, {"w", integers(type, {128, 128}, 2)}};
    return launched(cpu, graph.program({.target = cpu.target()}), inputs).constant_bytes();
  };
  for (const DType half : {f16, bf16}) {
    CHECK_EQ(kept(half, [](const Value& x, const Value& w) { return x + cast(f32, w); }), 0);
    CHECK_EQ(kept(half, [](const Value& x, const Value& w) { return linear(x, cast(f32, w)); }),
             2 * 128 * 128);
  }
  CHECK_EQ(kept(i8, [](const Value& x, const Value& w) { return x + cast(f32, w) * 0.5; }), 0);
  CHECK_EQ(kept(f32, [](const Value& x, const Value& w) { return x + exp(w); }), 4 * 128 * 128);
  CHECK_EQ(kept(f32, [](const Value& x, const Value& w) { return matmul(x, transpose(w * 2, {1, 0})); }),
           4 * 128 * 128);
}

TEST_CASE("seeded graphs give the same with weights as with inputs") {
  const std::vector<Device> all = devices();
  constexpr std::int64_t n = 32;
  for (std::uint32_t seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const Device& on = all[seed % all.size()];
    const auto build = [&](bool has_weights) {
      std::mt19937 random(seed);
      Graph graph("g");
      std::vector<Value> values = {graph.input("x", f32, {n, n})};
      for (const char* name : {"a", "b"})
        values.push_back(has_weights ? graph.weight(name, f32, {n, n}) : graph.input(name, f32, {n, n}));
      const auto pick = [&] { return values[random() % values.size()]; };
      for (int i = 0; i < 8; ++i) {
        const Value a = pick(), b = pick();
        const std::vector<Value> choices = {a - b,
                                            max(a, b),
                                            transpose(a, {1, 0}),
                                            min(abs(matmul(a, b)), 3),
                                            a + amax(b, {{"axes", 0}}),
                                            a + graph.arange(f32, n)};
        values.push_back(choices[random() % choices.size()]);
      }
      graph.output("last", values.back());
      graph.output("some", pick());
      graph.output("other", pick() + values[0]);
      return graph.program({.target = on.target(), .fuse = seed % 4 != 3});
    };
    const TensorMap inputs = {
        {"x", integers(f32, {n, n}, 1)}, {"a", integers(f32, {n, n}, 2)}, {"b", integers(f32, {n, n}, 3)}};
    const TensorMap expected =
        evaluate(build(false), {{"x", inputs["x"]}, {"a", inputs["a"]}, {"b", inputs["b"]}});
    CHECK_EQ(difference(results_of(launched(on, build(true), inputs)), expected), "");
  }
}

TEST_CASE("a weight has a gradient, and may become a state, but cannot be written") {
  Graph graph("g");
  const Value w = graph.weight("w", f32, {2}), state = graph.input("state", f32, {2});
  CHECK(has(error_of([&] { graph.update(w, state); }).message, "is a weight"));
  graph.update(state, w * w);
  graph.output("slope", gradients(sum(w * w * w), {w})[0]);
  const Program program = graph.program();
  CHECK_EQ(program.constants(), std::vector<std::string>{"w"});
  const Launch launch =
      launched(devices().front(), program, {{"w", Tensor::of<float>({2, 3})}, {"state", Tensor(f32, {2})}});
  CHECK_EQ(launch.outputs()["state"].to_vector<float>(), std::vector<float>{4, 9});
  CHECK_EQ(launch.outputs()["slope"].to_vector<float>(), std::vector<float>{12, 27});

  const OpDef& sgd = registry().at("sgd");
  const auto refusal = [&](const std::string& name) {
    const Fixture& fixture = sgd.fixtures[0];
    return error_of(
        [&] { OpProgram(sgd, to_inputs(fixture.inputs), fixture.attributes, {.constant = {name}}); });
  };
  CHECK(has(refusal(sgd.inputs[0].name).message, "cannot be constant"));
  CHECK_EQ(refusal("nothing").code, ErrorCode::unknown_name);
}

struct Product {
  std::int64_t batch, rows, columns, depth;
  DType type = f32;
  bool is_transposed = true;
  bool has_named_rows = false, has_named_weight = false;
};

/// The expected values come from one chain of `fma`, in the order of the depth.
void check(const Product& p, const Target& target, const std::string& backend) {
  INFO(fmt::format("{} x {}x{}x{} {} transposed {} named {} {} for {}", p.batch, p.rows, p.columns, p.depth,
                   name_of(p.type), p.is_transposed, p.has_named_rows, p.has_named_weight,
                   target.to_string()));
  const Tensor lhs = random_tensor(p.type, {p.batch, p.rows, p.depth}, 1);
  const Tensor rhs = random_tensor(
      p.type, p.is_transposed ? Shape{p.batch, p.columns, p.depth} : Shape{p.batch, p.depth, p.columns}, 2);
  const std::vector<float> x = lhs.cast(f32).to_vector<float>(), w = rhs.cast(f32).to_vector<float>();
  std::vector<float> sums;
  for (std::int64_t row = 0; row < p.batch * p.rows; ++row) {
    const float* matrix = w.data() + row / p.rows * p.columns * p.depth;
    for (std::int64_t column = 0; column < p.columns; ++column) {
      float& sum = sums.emplace_back();
      for (std::int64_t step = 0; step < p.depth; ++step) {
        sum = std::fma(x[row * p.depth + step],
                       matrix[p.is_transposed ? column * p.depth + step : step * p.columns + column], sum);
      }
    }
  }
  TensorSpec left = TensorSpec::of(lhs), right = TensorSpec::of(rhs);
  if (p.has_named_rows) left.shape[1] = "m";
  if (p.has_named_weight) right.shape = {p.batch, "a", "b"};
  const OpProgram op(registry().at("matmul"), {{"lhs", left}, {"rhs", right}},
                     {{"transpose_rhs", p.is_transposed}}, {.target = target, .constant = {"rhs"}});
  CHECK(has(dump(op.program(), "ir"), "# Kernel `product_packed` runs once."));
  CHECK_EQ(difference(run_on(backend, op.program(), op.arguments({{"lhs", lhs}, {"rhs", rhs}})),
                      {{"out", Tensor::of(sums, {p.batch, p.rows, p.columns}).cast(p.type)}}),
           "");
}

TEST_CASE("products with packed weights match the loop nest bit for bit") {
  const std::vector<Target> targets = {Target::cpu(8, 16), Target::cpu(16, 32), Target::cpu(4, 32)};
  for (std::uint32_t seed = 0; seed < 36; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](const std::vector<std::int64_t>& choices) {
      return choices[random() % choices.size()];
    };
    const Product product = {pick({1, 1, 2}),
                             pick({1, 1, 2, 3, 4, 7, 13, 20}),
                             pick({64, 65, 96, 119, 200}),
                             pick({1, 3, 8, 21}),
                             std::vector{f32, f16, bf16}[random() % 3],
                             pick({0, 1}) == 1,
                             pick({0, 1}) == 1,
                             pick({0, 0, 0, 1}) == 1};
    check(product, targets[seed % 3], seed % 4 == 0 ? "cpu" : "reference");
  }
  for (const Product& product : std::vector<Product>{{1, 601, 150, 70}, {1, 50, 1000, 130, bf16, true, true}})
    check(product, Target::cpu(), "cpu");
}

}  // namespace
}  // namespace kiln::test
