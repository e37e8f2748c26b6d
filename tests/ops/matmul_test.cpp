#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

namespace kiln {
namespace {

using test::registry;

/// Its operands are small integers, so every order of addition gives the same bits.
struct Problem {
  std::int64_t rows, columns, depth;
  bool transpose_lhs = false, transpose_rhs = false;
  Shape left_batch = {1, 1}, right_batch = {1, 1};
  DType type = f32;
  bool named_sizes = false;
  bool named_rows = false;

  template <class Dim>
  static std::vector<Dim> stacked(const Shape& batch, const Dim& first, const Dim& second, bool transposed) {
    return {batch[0], batch[1], transposed ? second : first, transposed ? first : second};
  }
  Shape batch() const {
    return {std::max(left_batch[0], right_batch[0]), std::max(left_batch[1], right_batch[1])};
  }

  TensorMap inputs() const {
    const auto integers = [&](const Shape& shape, std::uint64_t seed) {
      return test::random_tensor(f32, shape, seed).cast(i8).cast(type);
    };
    return {{"lhs", integers(stacked(left_batch, rows, depth, transpose_lhs), 1)},
            {"rhs", integers(stacked(right_batch, depth, columns, transpose_rhs), 2)},
            {"grad_out", integers(stacked(batch(), rows, columns, false), 3)}};
  }

  OpInputs specs() const {
    using Dim = TensorSpec::Dim;
    const Dim k = named_sizes ? Dim("k") : Dim(depth), n = named_sizes ? Dim("n") : Dim(columns);
    return {{"lhs", TensorSpec{type, stacked<Dim>(left_batch, "m", k, transpose_lhs)}},
            {"rhs", TensorSpec{type, stacked<Dim>(right_batch, k, n, transpose_rhs)}},
            {"grad_out", TensorSpec{type, stacked<Dim>(batch(), "m", n, false)}}};
  }

  TensorMap loop_nest(const TensorMap& given) const {
    const auto values = [&](const char* name) { return given[name].cast(f32).to_vector<float>(); };
    const std::vector<float> lhs = values("lhs"), rhs = values("rhs"), grad = values("grad_out");
    std::vector<float> out(grad.size()), grad_lhs(lhs.size()), grad_rhs(rhs.size());
    const Shape all = batch();
    for (std::int64_t b = 0; b < all[0] * all[1]; ++b) {
      const auto member = [&](const Shape& own) {
        return b / all[1] % own[0] * own[1] + b % all[1] % own[1];
      };
      const float* x = lhs.data() + member(left_batch) * rows * depth;
      const float* y = rhs.data() + member(right_batch) * depth * columns;
      float* dx = grad_lhs.data() + (x - lhs.data());
      float* dy = grad_rhs.data() + (y - rhs.data());
      for (std::int64_t at = 0; at < rows * columns; ++at) {
        const std::int64_t row = at / columns, column = at % columns;
        float& sum = out[b * rows * columns + at];
        const float slope = grad[b * rows * columns + at];
        for (std::int64_t step = 0; step < depth; ++step) {
          const std::int64_t i = transpose_lhs ? step * rows + row : row * depth + step;
          const std::int64_t j = transpose_rhs ? column * depth + step : step * columns + column;
          sum += x[i] * y[j];
          dx[i] += slope * y[j];
          dy[j] += slope * x[i];
        }
      }
    }
    const auto like = [&](const std::vector<float>& result, const char* name) {
      return Tensor::of(result, given[name].shape()).cast(type);
    };
    return {{"out", like(out, "grad_out")},
            {"grad_lhs", like(grad_lhs, "lhs")},
            {"grad_rhs", like(grad_rhs, "rhs")}};
  }
};

void check(const Problem& problem, const std::vector<test::Place>& places, bool backward) {
  const TensorMap given = problem.inputs();
  const TensorMap expected = problem.loop_nest(given);
  for (const test::Place& place : places) {
    for (const std::string id : {"matmul", "matmul_backward"}) {
      if (id != "matmul" && !backward) continue;
      INFO(fmt::format("{} of {} {} and {}, transposed {} and {}, named {}, on {} for {}{}", id,
                       name_of(problem.type), fmt::join(given["lhs"].shape(), "x"),
                       fmt::join(given["rhs"].shape(), "x"), problem.transpose_lhs, problem.transpose_rhs,
                       problem.named_sizes, place.backend, place.target.name(), place.target.vector_lanes()));
      OpInputs inputs = to_inputs(given);
      OpInputs types = problem.named_sizes || problem.named_rows ? problem.specs() : inputs;
      for (OpInputs* each : {&inputs, &types}) {
        if (id == "matmul") each->erase("grad_out");
      }
      const OpProgram op(registry().at(id), types,
                         {{"transpose_lhs", problem.transpose_lhs}, {"transpose_rhs", problem.transpose_rhs}},
                         {.target = place.target});
      const TensorMap results = place.runner()(op.program(), op.arguments(inputs));
      CHECK_EQ(results.size(), id == "matmul" ? 1 : 2);
      for (const auto& [name, tensor] : results)
        CHECK_EQ(test::difference({{name, tensor}}, {{name, expected[name]}}), "");
    }
  }
}

Problem random_problem(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&](const std::vector<std::int64_t>& choices) {
    return choices[random() % choices.size()];
  };
  const std::vector<std::int64_t> sizes = {0, 1, 1, 2, 3, 7, 16, 17, 33, 64, 70};
  return {pick(sizes),
          pick(sizes),
          pick(sizes),
          pick({0, 1}) == 1,
          pick({0, 1}) == 1,
          {pick({1, 1, 2}), pick({1, 1, 3})},
          {pick({1, 1, 2}), pick({1, 1, 3})},
          std::vector{f32, f32, f32, f16, bf16, f64}[random() % 6],
          pick({0, 0, 0, 1}) == 1};
}

TEST_CASE("products of seeded shapes match the loop nest") {
  std::vector<test::Place> places = {{"reference", Target::cpu(8, 16)}, {"reference", Target::cpu(4, 32)}};
  test::in_each_place([&](const test::Place& place) { places.push_back(place); });
  const std::size_t count = (std::getenv("KILN_FULL_TESTS") != nullptr ? 40 : 8) * places.size();
  for (std::size_t seed = 0; seed < count; ++seed)
    check(random_problem(seed), {places[seed % places.size()]}, true);
}

TEST_CASE("products of several blocks, chunks and parts match the loop nest") {
  const std::vector<test::Place> places = {{"reference", Target::cpu(16, 32)}, {"cpu", Target::cpu()}};
  for (const Problem& problem :
       std::vector<Problem>{{1100, 130, 20},
                            {20, 70, 2100},
                            {19, 130, 1030, false, true},
                            {70, 40, 600, true, false},
                            {3, 2100, 300},
                            {1, 520, 1500},
                            {1, 131, 600, false, true},
                            {2, 7, 17'000, false, true},
                            {1, 1, 20'000},
                            {300, 2, 300},
                            {1, 70, 1100, false, true, {1, 1}, {1, 1}, f32, true},
                            {9, 70, 1100, false, false, {1, 1}, {1, 1}, f32, true}}) {
    check(problem, places, false);
  }
}

TEST_CASE("fixed weights meet any number of rows") {
  std::vector<test::Place> places;
  test::in_each_place([&](const test::Place& place) { places.push_back(place); });
  check({1, 70, 300, false, false, {1, 1}, {1, 1}, f32, false, true}, places, false);
  check({1, 12, 40, false, true, {2, 1}, {2, 3}, f16, false, true}, places, true);
  for (const std::int64_t rows : {0, 2})
    check({rows, 70, 300, false, true, {1, 1}, {1, 1}, f32, false, true}, places, false);
}

TEST_CASE("a vector gives the result no axis") {
  const Tensor matrix = Tensor::of<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor three = Tensor::of<float>({1, 0, -2});
  const auto product = [](const Tensor& lhs, const Tensor& rhs, const Tensor& expected) {
    return test::difference(registry().run("matmul", {{"lhs", lhs}, {"rhs", rhs}}), {{"out", expected}});
  };
  CHECK_EQ(product(matrix, three, Tensor::of<float>({-5, -8})), "");
  CHECK_EQ(product(Tensor::of<float>({1, -1}), matrix, Tensor::of<float>({-3, -3, -3})), "");
  CHECK_EQ(product(three, three, Tensor::of<float>({5}, {})), "");
}

TEST_CASE("operands that do not fit are named") {
  const auto message = [](const std::string& id, const char* first, const char* second) -> std::string {
    const OpDef& op = registry().at(id);
    try {
      const OpProgram built(op, {{op.inputs[0].name, TensorSpec::parse(first)},
                                 {op.inputs[1].name, TensorSpec::parse(second)}});
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  using doctest::Contains;
  CHECK(message("matmul", "f32[2,3]", "f32[4,5]").c_str() == Contains("`lhs` is [2, 3] and `rhs` is [4, 5]"));
  CHECK(message("matmul", "f32[2,2,3]", "f32[3,3,5]").c_str() == Contains("batches do not broadcast"));
  CHECK(message("matmul", "f32[]", "f32[3]").c_str() == Contains("`lhs` has rank 0"));
  CHECK(message("matmul", "f32[3]", "f16[3]").c_str() == Contains("f16"));
  CHECK(message("linear", "f32[2,3]", "f32[3,2]").c_str() == Contains("`weight` as [outputs, inputs]"));
}

}  // namespace
}  // namespace kiln
