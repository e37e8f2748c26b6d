// What the comparison with PyTorch cannot reach: named dimensions at length, unsigned types, launches that
// repeat, and messages.

#include <cmath>
#include <limits>

#include <kiln/evaluate.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

using namespace kiln;
using test::difference;
using test::op;
using test::Place;

namespace {

/// Element i is `value(i)`.
Tensor tabulated(DType type, const Shape& shape, const std::function<std::int64_t(std::int64_t)>& value) {
  Tensor tensor(type, shape);
  for (std::size_t i = 0; i < tensor.size(); ++i) tensor.set(i, value(static_cast<std::int64_t>(i)));
  return tensor;
}

}  // namespace

TEST_CASE("one program for named dimensions serves short and long ones") {
  using Index = std::int64_t;
  const std::vector<std::pair<Index, Index>> sizes = {{3, 5}, {70, 131}, {2, 4500}, {300, 3}};
  test::in_each_place([&](const Place& place) {
    for (const std::pair<Index, Index>& size : sizes) {
      const Index rows = size.first;
      const Index columns = size.second;
      INFO(rows, " by ", columns);
      if (place.backend != "reference" && rows != 70) continue;
      // Each row counts up from its own number.
      const Tensor input =
          tabulated(i32, {rows, columns}, [&](Index i) { return i / columns + i % columns; });
      const auto check = [&](const std::string& id, const Attributes& attributes, const Tensor& expected) {
        INFO(id);
        const OpProgram built(op(id), {{"input", TensorSpec::parse("i32[n,m]")}}, attributes,
                              {.target = place.target});
        const TensorMap results = place.runner()(built.program(), built.arguments({{"input", input}}));
        CHECK_EQ(difference({{"out", results["out"]}}, {{"out", expected}}), "");
      };
      const auto series = [](Index first, Index count) { return count * first + count * (count - 1) / 2; };
      check("transpose", {}, input.transpose(0, 1));
      check("slice", {{"axes", 1}, {"start", 1}, {"end", -1}, {"step", 2}},
            input.slice(1, 1, columns - 1, 2));
      check("cumsum", {},
            tabulated(i64, {rows, columns}, [&](Index i) { return series(i / columns, i % columns + 1); }));
      check("cumsum", {{"axis", 0}},
            tabulated(i64, {rows, columns}, [&](Index i) { return series(i % columns, i / columns + 1); }));
      check("argmax", {{"axis", 0}}, tabulated(i64, {columns}, [&](Index) { return rows - 1; }));
      check("topk", {{"k", 2}},
            tabulated(i32, {rows, 2}, [&](Index i) { return i / 2 + columns - 1 - i % 2; }));
    }
  });
}

TEST_CASE("unsigned types keep their order, and wrap") {
  for (const DType type : {u16, u32, u64}) {
    INFO(name_of(type));
    const auto of = [&](const std::vector<std::int64_t>& values) { return Tensor::of(values).cast(type); };
    const Place place{"reference", Target::cpu()};
    const auto out = [&](const std::string& id, const OpInputs& inputs, const Attributes& attributes = {}) {
      return TensorMap{{"out", place.run(op(id), inputs, attributes)["out"]}};
    };
    const Tensor x = of({1, -1, 0});
    CHECK_EQ(difference(out("add", {{"lhs", x}, {"rhs", of({2})}}), {{"out", of({3, 1, 2})}}), "");
    CHECK_EQ(difference(out("pow", {{"lhs", x}, {"rhs", of({-1})}}), {{"out", x}}), "");
    CHECK_EQ(difference(out("abs", {{"input", x}}), {{"out", x}}), "");
    CHECK_EQ(difference(out("clamp", {{"input", x}}, {{"min", 1}}), {{"out", of({1, -1, 1})}}), "");
    CHECK_EQ(difference(out("amax", {{"input", x}}, {{"keepdim", true}}), {{"out", of({-1})}}), "");
    CHECK_EQ(difference(out("topk", {{"input", x}}, {{"k", 2}}), {{"out", of({-1, 1})}}), "");
    CHECK_EQ(difference(out("gt", {{"lhs", x}, {"rhs", of({1})}}), {{"out", of({0, 1, 0}).cast(boolean)}}),
             "");
  }
}

TEST_CASE("one launch of adamw steps in place, with each step's number and learning rate") {
  for (const Device& device : test::devices()) {
    const auto number = [&](float value) { return device.upload(Tensor::of<float>({value})); };
    const Tensor weight = number(1);
    const Tensor step = number(0);
    const Tensor lr = number(0);
    const OpInputs inputs = {{"weight", weight},        {"grad", number(3)}, {"exp_avg", number(0)},
                             {"exp_avg_sq", number(0)}, {"step", step},      {"lr", lr}};
    const OpProgram built(op("adamw"), inputs, {{"weight_decay", 0}}, {.target = device.target()});
    const Launch launch = device.compile(built.program()).bind(built.arguments(inputs));
    // With a gradient that never changes, each step moves the weight by its learning rate.
    for (int i = 1; i <= 3; ++i) {
      step.copy_from(number(static_cast<float>(i)));
      lr.copy_from(number(std::ldexp(1.0F, -i)));
      launch.start();
      launch.wait();
      CHECK_EQ(weight.to_vector<float>()[0], doctest::Approx(std::ldexp(1.0, -i)).epsilon(1e-6));
    }
    step.copy_from(number(0));
    const auto run = [&] {
      launch.start();
      launch.wait();
    };
    CHECK_EQ(test::error_of(run).code, ErrorCode::assertion);
  }
}

TEST_CASE("a bad attribute gets a message that names the op and both sides") {
  const auto message = [](const std::string& id, const Attributes& attributes,
                          const std::string& type = "f32[2,3]") {
    OpInputs inputs = to_inputs(op(id).fixtures[0].inputs);
    if (inputs.contains("input")) inputs.at("input") = TensorSpec::parse(type);
    return test::error_of([&] { OpProgram(op(id), inputs, attributes); }).message;
  };
  constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
  CHECK_EQ(message("sum", {{"axes", 2}}), "sum: `input` is [2, 3], and has no axis 2");
  CHECK_EQ(message("mean", {{"axes", {1, -1}}}),
           "mean: `axes` must be a list in which no axis repeats, but is [1,-1]");
  CHECK_EQ(message("amax", {}, "f32[0]"), "amax: `input` is [0], and there is no extreme of no elements");
  CHECK_EQ(message("topk", {{"k", 4}}), "topk: `k` is 4, but `input` is [2, 3], with fewer along axis 1");
  CHECK_EQ(message("transpose", {{"axes", 1}}),
           "transpose: `axes` must be a list of all the axes of `input`, which is [2, 3], but is [1]");
  CHECK_EQ(message("slice", {{"step", 0}}), "slice: `step` must be other than 0, but is [0]");
  CHECK_EQ(message("expand", {{"shape", {4, 3}}}),
           "expand: `input` is [2, 3], which does not expand to [4,3]");
  CHECK_EQ(message("pad", {{"pad", {3, 0}}, {"mode", "reflect"}}),
           "pad: `input` is [2, 3], but axis 1 must have 4 elements or more for reflect padding of 3 and 0");
  CHECK_EQ(message("pad", {{"pad", {least, 0}}}),
           "pad: `pad` must be within 2^30 of 0, but is [-9223372036854775808,0]");
  CHECK_EQ(message("embedding", {{"padding_idx", -4}}, "i64[2]"),
           "embedding: `padding_idx` is -4, but `weight` is [3, 2]");
  CHECK_EQ(message("clamp", {{"min", 200}}, "i8[2]"),
           "clamp: `min` must be a value of i8, the type of `input`, but is 200.0");
  CHECK_EQ(message("dropout", {{"p", 1.5}}), "dropout: `p` must be from 0 to 1, but is 1.5");
  CHECK_EQ(message("sgd", {}), "sgd: `momentum` must be positive with a `momentum_buffer`, but is 0.0");
}
