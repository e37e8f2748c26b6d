// Where a graph could lose what the op alone keeps: saved results, numbers beside halves, and targets.

#include <cmath>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

using Floats = std::vector<float>;

Tensor tensor(DType type, const Floats& values, const Shape& shape) {
  const Tensor result(type, shape);
  for (std::size_t i = 0; i < values.size(); ++i) result.set(i, Scalar(values[i]).cast(type));
  return result;
}

/// In each place, `record` of the inputs must give these values.
void check(const TensorMap& inputs, const std::function<Value(const std::vector<Value>&)>& record,
           const Floats& expected, double tolerance = 1e-6) {
  Graph graph("g");
  std::vector<Value> values;
  Arguments arguments;
  for (const auto& [name, input] : inputs) {
    values.push_back(graph.input(name, input));
    arguments.push_back({name, input});
  }
  graph.output("out", cast(f32, record(values)));
  in_each_place([&](const Place& place) {
    const Floats found =
        run_on(place.backend, graph.program({.target = place.target}), arguments)["out"].to_vector<float>();
    REQUIRE_EQ(found.size(), expected.size());
    for (std::size_t i = 0; i < found.size(); ++i)
      CHECK_MESSAGE(std::abs(found[i] - expected[i]) <= tolerance * std::abs(expected[i]), found[i], " for ",
                    expected[i]);
  });
}

auto attention_gradient(std::size_t input) {
  return [input](const std::vector<Value>& x) {
    return gradients(sum(attention(x[0], x[1], x[2], x.size() > 3 ? x[3] : Value())), {x[input]})[0];
  };
}

TEST_CASE("attention's gradient does not rest on a logsumexp that is too coarse") {
  check({{"q", Tensor(f32, {1, 1})},
         {"k", Tensor(f32, {4, 1})},
         {"v", tensor(f32, {1, 2, 3, 4}, {4, 1})},
         {"mask", tensor(f32, Floats(4, -1e9), {1, 4})}},
        attention_gradient(2), Floats(4, 0.25));
  const Tensor large = tensor(f32, {60003, 0}, {1, 2});
  check({{"q", large}, {"k", large}, {"v", tensor(f32, {1}, {1, 1})}}, attention_gradient(2), {1});
}

TEST_CASE("no backward rests on a result that was rounded to 16 bits") {
  // Both weights are 1/2, so it is (9 - 8) * (32.25 - 32) / 4.
  check({{"q", Tensor(bf16, {1, 1})},
         {"k", tensor(bf16, {8, 9}, {2, 1})},
         {"v", tensor(bf16, {32, 32.25}, {2, 1})}},
        attention_gradient(0), {0.0625});
  // Three equal weights of 1/3, which bf16 does not hold, and slopes whose mean is 100.5.
  const TensorMap thirds = {{"x", Tensor(bf16, {3})}, {"slopes", tensor(bf16, {100, 100.5, 101}, {3})}};
  check(
      thirds, [](const auto& x) { return gradients(sum(softmax(x[0]) * x[1]), {x[0]})[0] + 1; },
      {1 - 0.5F / 3, 1, 1 + 0.5F / 3}, 0.005);
  check(
      thirds, [](const auto& x) { return gradients(sum(call("log_softmax", {x[0]}) * x[1]), {x[0]})[0] + 1; },
      {0.5, 1, 1.5}, 0.005);
}

TEST_CASE("a number beside a half keeps its digits, as in PyTorch") {
  const auto half = [](float value) { return TensorMap{{"x", tensor(f16, {value}, {1})}}; };
  check(half(30000), [](const auto& x) { return x[0] * 1e-8; }, {0.0003F}, 1e-3);
  check(half(1e-4F), [](const auto& x) { return x[0] / 1e-8; }, {10000});
  check(half(0.01F), [](const auto& x) { return 65536 * x[0]; }, {655.5});
  check(half(60000), [](const auto& x) { return 70000.0 - x[0]; }, {10000});
  check(half(0.1F), [](const auto& x) { return x[0] == 0.1; }, {1});
  check(half(60000), [](const auto& x) { return x[0] < 1e6; }, {1});
}

TEST_CASE("gelu's slope is 0 or 1 far out, where a square would overflow") {
  check({{"x", tensor(f32, {1e20F, -1e20F, 3e38F}, {3})}},
        [](const auto& x) { return call("gelu_backward", {x[0], x[0] * 0 + 1}, {{"approximate", "tanh"}}); },
        {1, 0, 1});
}

TEST_CASE("a loss's target gets a gradient only when asked") {
  const TensorMap w = {{"w", tensor(f32, {1, -2}, {2})}};
  const auto of_mse = [](const Attributes& attributes) {
    return [=](const std::vector<Value>& x) { return gradients(mse(x[0], 3 * x[0], attributes), {x[0]})[0]; };
  };
  // The loss is the mean of 4 w^2.
  check(w, of_mse({}), {-2, 4});
  check(w, of_mse({{"detach_target", false}}), {4, -8});
}

TEST_CASE("each loss's gradient for its target agrees with a central difference") {
  int losses = 0;
  for (const std::string& id : registry().ids()) {
    if (std::ranges::none_of(op(id).inputs, &InputInfo::detached) || op(id).backward.empty()) continue;
    INFO(id);
    ++losses;
    Graph graph("g");
    const Tensor x = Tensor::of<double>({0.3, -1.9, 2.5, 0.1, 0.6, -0.2}, {2, 3});
    const Tensor t = Tensor::of<double>({0.2, 0.5, 0.3, 0.7, 0.1, 0.2}, {2, 3});
    const Value prediction = graph.input("x", x), target = graph.input("t", t);
    const Value loss = call(id, {prediction, target}, {{"detach_target", false}});
    graph.output("loss", loss);
    graph.output("slope", gradients(loss, {target})[0]);
    const Program program = graph.program();
    const Tensor slope = evaluate(program, {{"x", x}, {"t", t}})["slope"];
    for (std::size_t i = 0; i < t.size(); ++i) {
      const auto moved = [&](double by) {
        const Tensor other = Tensor::of(t.to_vector<double>(), t.shape());
        other.data<double>()[i] += by;
        return evaluate(program, {{"x", x}, {"t", other}})["loss"].get(0).to_double();
      };
      CHECK_EQ(slope.get(i).to_double(), doctest::Approx((moved(1e-6) - moved(-1e-6)) / 2e-6));
    }
  }
  CHECK_GE(losses, 5);
}

}  // namespace
}  // namespace kiln::test
