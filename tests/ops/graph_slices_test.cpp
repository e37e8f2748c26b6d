// Many slices of one value, and their gradient.

#include <random>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using Floats = std::vector<float>;

TEST_CASE("split cuts an axis into the lengths given") {
  for (const Dim& length : {Dim(4), Dim("n")}) {
    Graph graph("g");
    const std::vector<Value> parts = split(graph.input("x", f32, {2, length}), -1, {1, 0, 3});
    graph.output("first", parts[0]);
    graph.output("last", parts[2]);
    CHECK_EQ(parts[1].to_string(), "f32[2, 0]");
    const TensorMap results =
        check_everywhere(graph.program(), {{"x", Tensor::of<float>({1, 2, 3, 4, 5, 6, 7, 8}, {2, 4})}});
    CHECK_EQ(results["first"].to_vector<float>(), Floats{1, 5});
    CHECK_EQ(results["last"].to_vector<float>(), Floats{2, 3, 4, 6, 7, 8});
    CHECK_EQ(error_of([&] { evaluate(graph.program(), {{"x", Tensor(f32, {2, 5})}}); }).code,
             ErrorCode::shape_mismatch);
  }
  Graph graph("g");
  const Value x = graph.input("x", f32, {4});
  CHECK(has(error_of([&] { split(x, 0, {1, 2}); }).message, "add up to 3"));
  CHECK_EQ(error_of([&] { split(x, 0, {5, -1}); }).code, ErrorCode::invalid_size);
}

TEST_CASE("the gradient of any slices is what a loop adds up") {
  constexpr std::array<std::int64_t, 3> shape = {3, 12, 4};
  std::mt19937 dice(1);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(dice() % limit); };
  for (int trial = 0; trial < 24; ++trial) {
    INFO("trial ", trial);
    Graph graph("g");
    const Value x = graph.input("x", f32, {3, trial % 3 == 0 ? Dim("n") : Dim(12), 4});
    Value loss = graph.constant(f32, 0);
    Floats expected(144);
    for (std::int64_t count = 2 + below(12); count > 0; --count) {
      const std::size_t axis = below(4) == 0 ? below(3) : 1;
      const std::int64_t step = below(3) == 0 ? 1 + below(4) : 1;
      const std::int64_t start = below(step > 1 ? std::min(step, shape.at(axis)) : shape.at(axis));
      const std::int64_t end = step > 1 ? shape.at(axis) : std::min(start + below(4), shape.at(axis));
      const Value part = slice(x, static_cast<int>(axis), {start, end, step});
      loss = loss + sum(part * part) * count;
      for (std::int64_t i = 0; i < 144; ++i) {
        const std::int64_t at = std::array{i / 48, i / 4 % 12, i % 4}.at(axis);
        if (at >= start && at < end && (at - start) % step == 0)
          expected[i] += static_cast<float>(2 * i * count);
      }
    }
    graph.output("slope", gradients(loss, {x})[0]);
    const Tensor ramp(f32, {3, 12, 4});
    for (int i = 0; i < 144; ++i) ramp.set(i, static_cast<float>(i));
    const char* backend = trial % 6 == 0 && !is_left_out("cpu") ? "cpu" : "reference";
    CHECK_EQ(run_on(backend, graph.program(), {{"x", ramp}})["slope"].to_vector<float>(), expected);
  }
}

TEST_CASE("the gradient of many slices makes few passes over the whole") {
  for (const bool interleaved : {false, true}) {
    Graph graph("g");
    const Value x = graph.input("x", f32, {6400});
    Value loss = graph.constant(f32, 0);
    for (std::int64_t i = 0; i < 64; ++i) {
      const Value part = slice(x, 0, interleaved ? Slice{i, {}, 64} : Slice{i * 100, i * 100 + 100});
      loss = loss + sum(part * part);
    }
    graph.output("slope", gradients(loss, {x})[0]);
    const Program program = graph.program();
    EvaluateOptions options;
    for (const BufferInfo& buffer : program.buffers()) {
      if (buffer.access == BufferAccess::scratch) options.keep.push_back(buffer.name);
    }
    std::size_t stored = 0;
    for (const auto& [name, result] : evaluate(program, {{"x", Tensor(f32, {6400})}}, options))
      stored += result.size();
    CHECK_LE(stored, 4 * 6400);
  }
}

TEST_CASE("errors speak of the user's own dimensions, functions and values") {
  Graph graph("g");
  const Value x = graph.input("x", f32, {"batch", "length", 6}), y = graph.input("y", f32, {"rows", 3});
  graph.output("out", reshape(x, {-1, 3}) + y);
  const Diagnostic shapes = error_of(
      [&] { evaluate(graph.program(), {{"x", Tensor(f32, {2, 5, 6})}, {"y", Tensor(f32, {7, 3})}}); });
  for (const char* binding : {"batch = 2", "length = 5", "rows = 7"})
    CHECK(has(Error(shapes).what(), binding));
  CHECK_FALSE(has(Error(shapes).what(), "t1"));
  CHECK(has(error_of([&] { x + cast(f16, x); }).fix, "cast(kiln::f32, value)"));

  Graph lookup("lookup");
  const Value ids = lookup.input("ids", i32, {2});
  lookup.output("out", embedding(ids, lookup.input("table", f32, {5, 2})));
  const Arguments stray = {{"ids", Tensor::of<std::int32_t>({1, 77})}, {"table", Tensor(f32, {5, 2})}};
  CHECK(has(error_of([&] { evaluate(lookup.program(), stray); }).context, "index = 77"));
}

}  // namespace
}  // namespace kiln::test
