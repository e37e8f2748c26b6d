// What a graph's program is made of: its kernels and its scratch memory. tests/pytorch holds the values of
// random graphs against PyTorch.

#include <algorithm>
#include <cmath>
#include <numbers>

#include <doctest/doctest.h>
#include <kiln/evaluate.h>
#include <kiln/graph_ops.h>

#include "ir/core/module.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

using namespace kiln;
using test::random_tensor;
using Floats = std::vector<float>;
using X = const Value&;

namespace {

std::size_t kernels(const Program& program) { return ir::module_of(program).kernels.size(); }

std::ptrdiff_t scratch_buffers(const Program& program) {
  return std::ranges::count(program.buffers(), BufferAccess::scratch, &BufferInfo::access);
}

Tensor counting(const Shape& shape) {
  const Tensor tensor(f32, shape);
  for (std::size_t i = 0; i < tensor.size(); ++i) tensor.set(i, i);
  return tensor;
}

}  // namespace

TEST_CASE("a chain of ten pointwise ops is one kernel, with the bits of ten") {
  for (const DType type : {f32, f16}) {
    Graph graph("chain");
    const Value x = graph.input("x", type, {"rows", 40}), y = graph.input("y", type, {40});
    const Value gate = sigmoid(x * y + 1);
    graph.output("out", abs(tanh(gate * gate - x) / 3) + relu(x));
    const Program fused = graph.program(), unfused = graph.program({.fuse = false});
    CHECK_EQ(kernels(fused), 1);
    CHECK_EQ(scratch_buffers(fused), 0);
    CHECK_EQ(kernels(unfused), 10);
    const Arguments arguments = {{"x", random_tensor(type, {7, 40}, 1)}, {"y", random_tensor(type, {40}, 2)}};
    CHECK_EQ(test::difference(evaluate(fused, arguments), evaluate(unfused, arguments)), "");
  }
}

TEST_CASE("bias, GELU and the residual go into the product's store") {
  const Tensor xs = random_tensor(f32, {2, 9, 32}, 1), ws = random_tensor(f32, {32, 32}, 2);
  const Tensor bs = random_tensor(f32, {32}, 3);
  const Floats x = xs.to_vector<float>(), w = ws.to_vector<float>(), b = bs.to_vector<float>();
  const Tensor expected(f32, xs.shape());
  for (std::size_t i = 0; i < x.size(); ++i) {
    double sum = b[i % 32];
    for (std::size_t k = 0; k < 32; ++k) sum += double{x[i / 32 * 32 + k]} * w[k * 32 + i % 32];
    expected.set(i, x[i] + sum * (1 + std::erf(sum / std::numbers::sqrt2)) / 2);
  }
  Graph graph("layer");
  const Value input = graph.input("x", xs), weight = graph.input("w", ws);
  graph.output("out", input + gelu(matmul(input, weight) + graph.input("b", bs)));
  for (const Device& device : test::devices()) {
    const Program program = graph.program({device.target()});
    const OpProgram alone(Registry::builtin().at("matmul"), {{"lhs", xs}, {"rhs", ws}}, {},
                          {device.target()});
    CHECK_EQ(kernels(program), kernels(alone.program()));
    CHECK_EQ(scratch_buffers(program), scratch_buffers(alone.program()));
    const TensorMap results = device.compile(program).run({{"x", xs}, {"w", ws}, {"b", bs}});
    CHECK_FALSE(compare(results, {{"out", expected}}, {.rtol = 1e-4, .atol = 1e-4}));
  }
}

TEST_CASE("views move no data") {
  Graph graph("views");
  const Value x = graph.input("x", f32, {"n", 6});
  const Value turned = transpose(reshape(slice(x, 0, {1}), {-1, 2, 3}), {2, 0, 1});
  const Value part = slice(turned, 0, {.step = 2});
  graph.output("out", broadcast(part, {2, 2, part.dim(1), 2}) + 100);
  const Program program = graph.program();
  CHECK_EQ(kernels(program), 1);
  CHECK_EQ(scratch_buffers(program), 0);
  const Floats half = {106, 109, 112, 115, 108, 111, 114, 117};
  Floats expected = half;
  expected.insert(expected.end(), half.begin(), half.end());
  CHECK_EQ(test::check_everywhere(program, {{"x", counting({3, 6})}})["out"].to_vector<float>(), expected);
}

TEST_CASE("a transposed operand is read in tiles, by one kernel") {
  Graph graph("turn");
  graph.output("out", transpose(graph.input("x", f32, {70, 33}), {1, 0}) + 1);
  const Program program = graph.program();
  CHECK_EQ(kernels(program), 1);
  CHECK_NE(program.to_text().find("shared"), std::string::npos);
  const Floats out = test::check_everywhere(program, {{"x", counting({70, 33})}})["out"].to_vector<float>();
  for (std::size_t i = 0; i < out.size(); ++i) REQUIRE_EQ(out[i], i % 70 * 33 + i / 70 + 1);
}

TEST_CASE("heads are cut from a product and joined again without a copy") {
  Graph graph("heads");
  const Value qkv = graph.input("qkv", f32, {20, 3 * 32});
  std::vector<Value> parts;
  parts.reserve(3);
  for (int i = 0; i < 3; ++i)
    parts.push_back(transpose(reshape(slice(qkv, 1, {32 * i, 32 * i + 32}), {20, 4, 8}), {1, 0, 2}));
  graph.output("out", reshape(transpose(attention(parts[0], parts[1], parts[2]), {1, 0, 2}), {20, 32}));
  const TensorSpec heads = {f32, {4, 20, 8}};
  const OpProgram alone(Registry::builtin().at("attention"), {{"q", heads}, {"k", heads}, {"v", heads}});
  CHECK_EQ(kernels(graph.program()), kernels(alone.program()));
  CHECK_EQ(scratch_buffers(graph.program()), scratch_buffers(alone.program()));
}

TEST_CASE("a reduction computes its operand as it loads it") {
  Graph graph("dot");
  const Value x = graph.input("x", f32, {2, 3});
  graph.output("out", sum(x * x, {{"axes", 1}}));
  CHECK_EQ(kernels(graph.program()), 1);
  CHECK_EQ(evaluate(graph.program(), {{"x", counting({2, 3})}})["out"].to_vector<float>(), Floats{5, 50});
}

TEST_CASE("a costly value is not computed again for each row that it is broadcast to") {
  Graph graph("rows");
  const Value x = graph.input("x", f32, {100, 64}), scale = graph.input("scale", f32, {64});
  graph.output("cheap", x * (scale + 1));
  CHECK_EQ(kernels(graph.program()), 1);
  graph.output("costly", x * exp(scale));
  CHECK_EQ(scratch_buffers(graph.program()), 1);
}

TEST_CASE("what would be slower fused gets a kernel of its own") {
  using Make = std::function<Value(const Value&, const Value&)>;
  // Of large matrices: the kernels beyond those of `plain`.
  const auto extra = [](const Make& make, const Make& plain) {
    const auto count = [](const Make& each) {
      Graph graph("g");
      const Value a = graph.input("a", f32, {96, 96});
      graph.output("out", each(a, graph.input("b", f32, {96, 96})));
      const Program program = graph.program();
      const Arguments arguments = {{"a", random_tensor(f32, {96, 96}, 1)},
                                   {"b", random_tensor(f32, {96, 96}, 2)}};
      CHECK_FALSE(compare(evaluate(program, arguments), evaluate(graph.program({.fuse = false}), arguments),
                          {.rtol = 1e-4, .atol = 1e-4}));
      return kernels(program);
    };
    return count(make) - count(plain);
  };
  const auto turn = [](const Value& x) { return transpose(x, {1, 0}); };
  const Make product = [](X a, X b) { return matmul(a, b); }, copy = [](X a, X) { return a; };
  const Make pairs = [](X a, X b) { return sum(reshape(a * b, {-1, 2}), {{"axes", 1}}); };
  const auto row = [](const Value& x, int length) { return slice(reshape(x, {-1}), 0, {0, length}); };
  // Gathers, and a division of each column's number.
  CHECK_EQ(extra([&](X a, X b) { return matmul(a, b) + turn(a); }, product), 1);
  CHECK_EQ(extra([&](X a, X b) { return pairs(turn(a), b); }, pairs), 1);
  CHECK_EQ(extra([&](X a, X b) { return reshape(matmul(a, b), {-1, 3}) + row(a, 3); }, product), 1);
  CHECK_EQ(extra([&](X a, X b) { return reshape(matmul(a, b), {2, -1, 96}) + slice(a, 0, {48}); }, product),
           0);
  // A function in one lane.
  CHECK_EQ(extra([&](X a, X b) { return tanh(pairs(a, b)); }, pairs), 1);
  CHECK_EQ(extra([&](X a, X b) { return pairs(a, b) * 2; }, pairs), 0);
  // A function twice for each element, but not once for each half.
  const auto joined = [](std::int64_t rows) -> Make {
    return [rows](X a, X) {
      const Value y = tanh(a);
      return slice(y, 0, {0, rows}) + slice(y, 0, {-rows});
    };
  };
  CHECK_EQ(extra(joined(95), copy), 1);
  CHECK_EQ(extra(joined(48), copy), 0);
}

TEST_CASE("a value that is written twice is stored once") {
  Graph graph("twice");
  const Value x = graph.input("x", f32, {8, 8});
  graph.output("out", matmul(x + 1, x + 1));
  const OpProgram alone(Registry::builtin().at("matmul"),
                        {{"lhs", counting({8, 8})}, {"rhs", counting({8, 8})}});
  CHECK_EQ(scratch_buffers(graph.program()), scratch_buffers(alone.program()) + 1);
  CHECK_EQ(evaluate(graph.program(), {{"x", Tensor(f32, {8, 8})}})["out"].to_vector<float>(), Floats(64, 8));
}

TEST_CASE("what no result needs is left out") {
  Graph graph("dead");
  const Value x = graph.input("x", f32, {4, 4});
  softmax(matmul(x, graph.input("unused", f32, {4, 4})));
  graph.output("out", -x);
  CHECK_EQ(kernels(graph.program()), 1);
  CHECK_EQ(graph.program().buffers().size(), 3);
}

TEST_CASE("an optimiser written in pointwise ops updates its state in place, in one kernel") {
  Graph graph("momentum");
  const Value w = graph.input("w", f32, {3}), m = graph.input("m", f32, {3}), g = graph.input("g", f32, {3});
  const Value next = 0.5 * m + g;
  graph.update(m, next);
  graph.update(w, w - 2 * next);
  const Program program = graph.program();
  CHECK_EQ(kernels(program), 1);
  CHECK_EQ(scratch_buffers(program), 0);
  for (const Device& device : test::devices()) {
    const Tensor weights = device.upload(Tensor::of<float>({10, 20, 30})), state = device.zeros(f32, {3});
    const Launch step =
        device.compile(program).bind({{"w", weights}, {"m", state}, {"g", device.upload(counting({3}))}});
    step.start();
    step.start();
    CHECK_EQ(state.to_vector<float>(), Floats{0, 1.5, 3});
    CHECK_EQ(weights.to_vector<float>(), Floats{10, 15, 20});
  }
}

TEST_CASE("a cache is written in place, and copied only if its old value is still needed") {
  Graph graph("cache");
  const Value cache = graph.input("cache", f32, {4, 2}), rows = graph.input("rows", f32, {"n", 2});
  const Value grown = update_slice(cache, rows * 2, graph.input("at", i32, {}));
  graph.update(cache, grown);
  const auto at = [](int position) -> Arguments {
    return {{"cache", counting({4, 2})},
            {"rows", Tensor::of<float>({5, 6, 7, 8}, {2, 2})},
            {"at", Tensor::of<int>({position}, {})}};
  };
  CHECK_EQ(kernels(graph.program()), 1);
  CHECK_EQ(scratch_buffers(graph.program()), 0);
  CHECK_EQ(test::check_everywhere(graph.program(), at(1))["cache"].to_vector<float>(),
           Floats{0, 1, 10, 12, 14, 16, 6, 7});
  for (const int position : {-1, 3})
    CHECK_EQ(test::error_of([&] { evaluate(graph.program(), at(position)); }).code, ErrorCode::assertion);

  graph.output("change", grown - cache);
  const TensorMap results = test::check_everywhere(graph.program(), at(2));
  CHECK_EQ(results["cache"].to_vector<float>(), Floats{0, 1, 2, 3, 10, 12, 14, 16});
  CHECK_EQ(results["change"].to_vector<float>(), Floats{0, 0, 0, 0, 6, 7, 8, 9});
}

TEST_CASE("half weights and caches are widened as they are loaded, in a gradient too") {
  for (const DType type : {f16, bf16}) {
    // The second graph is given the same numbers in f32.
    std::vector<TensorMap> results;
    std::vector<std::size_t> counts;
    for (const DType stored : {type, f32}) {
      Graph graph("mixed");
      const Value x = graph.input("x", f32, {"rows", 24});
      const auto wide = [&](const char* name, const std::vector<Dim>& shape) {
        const Value given = graph.input(name, stored, shape);
        return stored == f32 ? given : cast(f32, given);
      };
      const Value w = wide("w", {16, 24}), cache = wide("cache", {10, 16});
      const Value out = attention(linear(x, w), cache, cache);
      graph.output("out", out);
      graph.output("slope", gradients(sum(out * out), {x})[0]);
      const Program program = graph.program();
      for (const BufferInfo& buffer : program.buffers()) CHECK_FALSE(buffer.name.starts_with("cast"));
      counts.push_back(kernels(program));
      results.push_back(evaluate(program, {{"x", random_tensor(f32, {3, 24}, 1)},
                                           {"w", random_tensor(type, {16, 24}, 2).cast(stored)},
                                           {"cache", random_tensor(type, {10, 16}, 3).cast(stored)}}));
    }
    CHECK_EQ(counts[0], counts[1]);
    CHECK_EQ(test::difference(results[0], results[1]), "");
  }
}

TEST_CASE("updates all see the old values") {
  Graph graph("swap");
  const Value a = graph.input("a", f32, {2, 2}), b = graph.input("b", f32, {2, 2});
  graph.update(a, transpose(b, {1, 0}));
  graph.update(b, a);
  graph.output("old", a);
  for (const bool fuse : {true, false}) {
    const TensorMap results =
        test::check_everywhere(graph.program({.fuse = fuse}),
                               {{"a", counting({2, 2})}, {"b", Tensor::of<float>({5, 6, 7, 8}, {2, 2})}});
    CHECK_EQ(results["a"].to_vector<float>(), Floats{5, 7, 6, 8});
    CHECK_EQ(results["b"].to_vector<float>(), Floats{0, 1, 2, 3});
    CHECK_EQ(results["old"].to_vector<float>(), Floats{0, 1, 2, 3});
  }
}

TEST_CASE("an op that works in place leaves an input that is not updated as it was") {
  Graph graph("pure");
  const Value w = graph.input("w", f32, {2});
  graph.output(
      "out", call_by_name("sgd", {{"weight", w}, {"grad", w}, {"lr", graph.constant(f32, 0.25)}}).at("out"));
  CHECK_EQ(graph.program().buffers()[0].access, BufferAccess::read);
  CHECK_EQ(evaluate(graph.program(), {{"w", Tensor::of<float>({4, 8})}})["out"].to_vector<float>(),
           Floats{3, 6});
}

TEST_CASE("long chains, shared values and many inputs are cut into kernels that any device takes") {
  Graph graph("long");
  Value total = graph.input("x", i32, {5}), power = total;
  Arguments arguments = {{"x", Tensor::of<int>({-1, 0, 1, 1, 0})}};
  for (int i = 0; i < 60; ++i) power = power * power;
  for (int i = 0; i < 1500; ++i) total = total + 1;
  for (int i = 0; i < 50; ++i) {
    total = total + graph.input("y" + std::to_string(i), i32, {});
    arguments.push_back({"y" + std::to_string(i), Tensor::of<int>({i}, {})});
  }
  graph.output("out", total + power);
  const Program program = graph.program();
  CHECK_LT(kernels(program), 12);
  CHECK_EQ(test::check_everywhere(program, arguments)["out"].to_vector<int>(),
           std::vector{2725, 2725, 2727, 2727, 2725});
}

TEST_CASE("a dimension may be 0, as a number or at launch") {
  for (const Dim& rows : {Dim(0), Dim("rows")}) {
    Graph graph("empty");
    const Value x = graph.input("x", f32, {rows, 3}), w = graph.input("w", f32, {2, 3});
    const Value y = relu(linear(x, w) + slice(sum(w, {{"axes", 0}}), 0, {1}));
    graph.output("y", transpose(y, {1, 0}));
    graph.output("grad", gradients(sum(y), {w})[0]);
    const TensorMap results =
        test::check_everywhere(graph.program(), {{"x", Tensor(f32, {0, 3})}, {"w", counting({2, 3})}});
    CHECK_EQ(results["y"].shape(), Shape{2, 0});
    CHECK_EQ(results["grad"].to_vector<float>(), Floats(6, 0));
  }
}
