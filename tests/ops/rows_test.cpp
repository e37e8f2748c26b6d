// The ops on rows, against plain loops in f64, at sizes that reach each tiling.

#include <cmath>
#include <cstdlib>
#include <limits>

#include <kiln/compare.h>
#include <kiln/evaluate.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

using namespace kiln;
using test::error_of;
using test::op;
using test::Place;
using test::random_tensor;

namespace {

using Doubles = std::vector<double>;
/// From an element's flat position to that of its row, or of its weight.
using Index = std::function<std::int64_t(std::int64_t)>;

constexpr double inf = std::numeric_limits<double>::infinity();

Doubles doubles(const Tensor& tensor) { return tensor.cast(f64).to_vector<double>(); }

Tensor like(const Tensor& model, const Doubles& values) {
  return Tensor::of(values, model.shape()).cast(model.dtype());
}

/// The positions of each row's elements.
std::vector<std::vector<std::size_t>> rows_of(const Tensor& tensor, const Index& row) {
  std::vector<std::vector<std::size_t>> rows;
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    const auto number = static_cast<std::size_t>(row(static_cast<std::int64_t>(i)));
    rows.resize(std::max(rows.size(), number + 1));
    rows[number].push_back(i);
  }
  return rows;
}

/// For axis 1 of three.
Index middle_axis(const Shape& shape) {
  return [shape](std::int64_t i) { return i / (shape[1] * shape[2]) * shape[2] + i % shape[2]; };
}

TensorMap softmax_model(const TensorMap& inputs, const Index& row_of) {
  const Doubles x = doubles(inputs["input"]);
  const Doubles dy = doubles(inputs["grad_out"]);
  Doubles y(x.size());
  Doubles dx(x.size());
  for (const auto& row : rows_of(inputs["input"], row_of)) {
    double total = 0;
    double dot = 0;
    for (const std::size_t i : row) total += y[i] = std::exp(x[i]);
    for (const std::size_t i : row) dot += dy[i] * (y[i] /= total);
    for (const std::size_t i : row) dx[i] = y[i] * (dy[i] - dot);
  }
  return {{"out", like(inputs["input"], y)}, {"grad_input", like(inputs["input"], dx)}};
}

TensorMap norm_model(const TensorMap& inputs, const Index& row_of, const Index& weight_of) {
  const Doubles x = doubles(inputs["input"]);
  const Doubles dy = doubles(inputs["grad_out"]);
  const Doubles weight = doubles(inputs["weight"]);
  const Doubles bias = doubles(inputs["bias"]);
  Doubles y(x.size());
  Doubles dx(x.size());
  Doubles dw(weight.size());
  Doubles db(weight.size());
  for (const auto& row : rows_of(inputs["input"], row_of)) {
    const auto n = static_cast<double>(row.size());
    const auto at = [&](std::size_t i) {
      return static_cast<std::size_t>(weight_of(static_cast<std::int64_t>(i)));
    };
    double mean = 0;
    double variance = 0;
    double mean_g = 0;
    double mean_gx = 0;
    for (const std::size_t i : row) mean += x[i] / n;
    for (const std::size_t i : row) variance += (x[i] - mean) * (x[i] - mean) / n;
    const double deviation = std::sqrt(variance + 1e-5);
    for (const std::size_t i : row) {
      const double unit = (x[i] - mean) / deviation;
      y[i] = unit * weight[at(i)] + bias[at(i)];
      dw[at(i)] += dy[i] * unit;
      db[at(i)] += dy[i];
      mean_g += dy[i] * weight[at(i)] / n;
      mean_gx += dy[i] * weight[at(i)] * unit / n;
    }
    for (const std::size_t i : row)
      dx[i] = (dy[i] * weight[at(i)] - mean_g - (x[i] - mean) / deviation * mean_gx) / deviation;
  }
  return {{"out", like(inputs["input"], y)},
          {"grad_input", like(inputs["input"], dx)},
          {"grad_weight", like(inputs["weight"], dw)},
          {"grad_bias", like(inputs["weight"], db)}};
}

TensorMap layer_norm_model(const TensorMap& inputs) {
  const auto length = static_cast<std::int64_t>(inputs["weight"].size());
  return norm_model(
      inputs, [=](std::int64_t i) { return i / length; }, [=](std::int64_t i) { return i % length; });
}

TensorMap random_inputs(DType type, const Shape& shape) {
  return {{"input", random_tensor(type, shape, 1)}, {"grad_out", random_tensor(type, shape, 2)}};
}

TensorMap random_inputs(DType type, const Shape& shape, std::int64_t weights) {
  TensorMap inputs = random_inputs(type, shape);
  inputs.set("weight", random_tensor(type, {weights}, 3));
  inputs.set("bias", random_tensor(type, {weights}, 4));
  return inputs;
}

OpInputs taken_by(const std::string& id, const TensorMap& tensors) {
  OpInputs inputs = to_inputs(tensors);
  if (!id.ends_with("_backward")) inputs.erase("grad_out");
  return inputs;
}

void check_close(const TensorMap& actual, const TensorMap& expected) {
  REQUIRE_FALSE(actual.empty());
  for (const auto& [name, tensor] : actual) {
    const DType type = tensor.dtype();
    const Tolerance tolerance = {.rtol = type == f16    ? 0x1p-10
                                         : type == bf16 ? 0x1p-7
                                                        : 0,
                                 .atol = type == f16 ? 0x1p-24 : 0,
                                 .of_largest = type == f64 ? 1e-13 : 4e-6};
    CHECK_EQ(compare(actual, {{name, expected[name]}}, tolerance).value_or(Difference{}).message, "");
  }
}

void check_everywhere(const std::string& id, const TensorMap& inputs, const Attributes& attributes,
                      const TensorMap& expected) {
  INFO(id, " of ", name_of(inputs["input"].dtype()), Attribute(inputs["input"].shape()).to_string());
  // Lavapipe takes long to compile a backward, whose tilings the reference checks too.
  const bool is_slow = id.ends_with("_backward") && inputs["input"].dtype() == f32 &&
                       std::getenv("KILN_FULL_TESTS") == nullptr;
  test::in_each_place([&](const Place& place) {
    if (is_slow && place.backend == "vulkan") return;
    check_close(place.run(op(id), taken_by(id, inputs), attributes), expected);
  });
}

/// Builds the op once for each place, from `specs`, and runs it on each of the cases.
void check_named(const std::string& id, const std::map<std::string, std::string>& specs,
                 const Attributes& attributes, const std::vector<std::pair<TensorMap, TensorMap>>& cases) {
  OpInputs types;
  for (const auto& [name, text] : specs) types.emplace(name, TensorSpec::parse(text));
  test::in_each_place([&](const Place& place) {
    const OpProgram built(op(id), types, attributes, {.target = place.target});
    std::optional<Executable> compiled;
    if (place.backend != "reference") compiled = test::device(place.backend).compile(built.program());
    for (const auto& [inputs, expected] : cases) {
      INFO(id, " of ", Attribute(inputs["input"].shape()).to_string());
      const Arguments arguments = built.arguments(taken_by(id, inputs));
      check_close(compiled ? compiled->run(arguments) : evaluate(built.program(), arguments), expected);
    }
  });
}

}  // namespace

TEST_CASE("softmax agrees with a plain loop along rows of every length, and across them") {
  const std::vector<Shape> shapes = {{131, 3, 1},  {50, 10, 1},    {37, 16, 1}, {5, 100, 1}, {3, 1024, 1},
                                     {2, 9001, 1}, {1, 40'004, 1}, {2, 5, 70},  {2, 40, 19}, {1, 2100, 33},
                                     {3, 50, 3},   {40, 4, 3},     {9, 197, 1}};
  for (const Shape& shape : shapes) {
    const TensorMap inputs = random_inputs(f32, shape);
    check_everywhere("softmax", inputs, {{"axis", 1}}, softmax_model(inputs, middle_axis(shape)));
  }
  for (const auto& [type, shape] : std::vector<std::pair<DType, Shape>>{
           {f16, {3, 777, 1}}, {bf16, {2, 30, 64}}, {f64, {5, 300, 1}}, {f32, {1, 33'000, 1}}}) {
    const TensorMap inputs = random_inputs(type, shape);
    check_everywhere("softmax_backward", inputs, {{"axis", 1}}, softmax_model(inputs, middle_axis(shape)));
  }
}

TEST_CASE("layer_norm's backward adds up the parameters' gradients in every tiling") {
  for (const auto& [type, shape] : std::vector<std::pair<DType, Shape>>{{f32, {301, 3}},
                                                                        {f32, {17'000, 10}},
                                                                        {f32, {21, 100}},
                                                                        {f16, {1100, 32}},
                                                                        {f32, {19, 768}},
                                                                        {f32, {9, 2051}},
                                                                        {f32, {2, 33'000}}}) {
    const TensorMap inputs = random_inputs(type, shape, shape[1]);
    check_everywhere("layer_norm_backward", inputs, {}, layer_norm_model(inputs));
  }
}

TEST_CASE("batch_norm and group_norm agree with a plain loop, on rows that are not in one piece") {
  for (const Shape& shape : std::vector<Shape>{{5, 6, 49}, {2100, 18, 1}, {9, 2, 4100}, {7, 10, 3}}) {
    const TensorMap inputs = random_inputs(f32, shape, shape[1]);
    const Index channel = [&](std::int64_t i) { return i / shape[2] % shape[1]; };
    const Index group = [&](std::int64_t i) { return i / (shape[1] / 2 * shape[2]); };
    const std::string suffix = shape[2] == 3 ? "" : "_backward";
    check_everywhere("batch_norm" + suffix, inputs, {{"training", true}},
                     norm_model(inputs, channel, channel));
    check_everywhere("group_norm" + suffix, inputs, {{"groups", 2}}, norm_model(inputs, group, channel));
  }
}

TEST_CASE("one program with named dimensions serves rows of every length") {
  std::vector<std::pair<TensorMap, TensorMap>> softmaxes;
  std::vector<std::pair<TensorMap, TensorMap>> norms;
  for (const Shape& shape :
       std::vector<Shape>{{0, 5}, {3, 0}, {33, 4}, {9, 5}, {3, 17}, {5, 1024}, {2, 1025}, {1, 140'001}}) {
    const TensorMap inputs = random_inputs(f32, shape);
    softmaxes.emplace_back(inputs, softmax_model(inputs, [&](std::int64_t i) { return i / shape[1]; }));
    const TensorMap all = random_inputs(f32, shape, shape[1]);
    norms.emplace_back(all, layer_norm_model(all));
  }
  check_named("softmax", {{"input", "f32[rows,n]"}}, {}, softmaxes);
  check_named(
      "layer_norm_backward",
      {{"input", "f32[rows,n]"}, {"grad_out", "f32[rows,n]"}, {"weight", "f32[n]"}, {"bias", "f32[n]"}}, {},
      norms);
  softmaxes.clear();
  for (const Shape& shape : std::vector<Shape>{{2, 9, 70}, {1, 2049, 5}}) {
    const TensorMap inputs = random_inputs(f32, shape);
    softmaxes.emplace_back(inputs, softmax_model(inputs, middle_axis(shape)));
  }
  check_named("softmax", {{"input", "f32[a,n,b]"}}, {{"axis", 1}}, softmaxes);
}

TEST_CASE("a transposed input is read where it lies") {
  const Tensor input = random_tensor(f32, {150, 9}, 1).transpose(0, 1);
  const TensorMap dense = {{"input", input.to_host()}, {"grad_out", input.to_host()}};
  check_everywhere("softmax", {{"input", input}}, {},
                   softmax_model(dense, [](std::int64_t i) { return i / 150; }));
}

TEST_CASE("a large mean does not reach the result, and a constant row gives the bias") {
  constexpr std::size_t length = 1001;
  TensorMap inputs = random_inputs(f32, {3, length}, length);
  Doubles x = doubles(inputs["input"]);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i < 2 * length ? x[i] + 1e6 : 12345.678;
  inputs.set("input", like(inputs["input"], x));
  check_everywhere("layer_norm", inputs, {}, layer_norm_model(inputs));
}

TEST_CASE("masked elements give 0, and only a row that is all masked, infinite or NaN gives NaN") {
  for (const std::size_t length : {5U, 300U}) {
    TensorMap inputs = random_inputs(f32, {9, static_cast<std::int64_t>(length)});
    Doubles x = doubles(inputs["input"]);
    std::fill_n(x.begin(), 2 * length - 1, -inf);
    x[3 * length + 1] = std::numeric_limits<double>::quiet_NaN();
    inputs.set("input", like(inputs["input"], x));
    TensorMap expected =
        softmax_model(inputs, [&](std::int64_t i) { return i / static_cast<std::int64_t>(length); });
    x[4 * length + 2] = inf;
    inputs.set("input", like(inputs["input"], x));
    Doubles y = doubles(expected["out"]);
    for (std::size_t i = 4 * length; i < 5 * length; ++i) y[i] = std::numeric_limits<double>::quiet_NaN();
    check_everywhere("softmax", inputs, {}, {{"out", like(inputs["input"], y)}});
  }
}

TEST_CASE("cross_entropy agrees with a plain loop on a row that is split, and reports a bad class") {
  constexpr std::size_t classes = 35'001;
  const Tensor input = random_tensor(f32, {2, classes}, 1);
  const Doubles x = doubles(input);
  double total = 0;
  for (std::size_t i = 0; i < classes; ++i) total += std::exp(x[i]);
  Doubles dx(x.size());
  for (std::size_t i = 0; i < classes; ++i) dx[i] = std::exp(x[i]) / total - (i == 30'000 ? 1 : 0);
  const Tensor one = Tensor::of<float>({1}, {});
  const TensorMap inputs = {
      {"input", input}, {"target", Tensor::of<std::int64_t>({30'000, -100})}, {"grad_out", one}};
  check_everywhere("cross_entropy", inputs, {}, {{"out", like(one, {std::log(total) - x[30'000]})}});
  check_everywhere("cross_entropy_backward", inputs, {}, {{"grad_input", like(input, dx)}});

  for (const std::int64_t bad : {std::int64_t{-1}, std::int64_t{3}, std::int64_t{1} << 32}) {
    test::in_each_place([&](const Place& place) {
      const OpInputs wrong = {{"input", Tensor(f32, {2, 3})}, {"target", Tensor::of<std::int64_t>({0, bad})}};
      CHECK_EQ(error_of([&] { place.run(op("cross_entropy"), wrong); }).code, ErrorCode::assertion);
    });
  }
}

TEST_CASE("a mistake gets a message that names the op and both sides") {
  const auto message = [&](const std::string& id, const std::map<std::string, std::string>& specs,
                           const Attributes& attributes = {}) {
    return error_of([&] { OpProgram(op(id), test::specs_of(specs), attributes); }).message;
  };
  CHECK_EQ(message("softmax", {{"input", "f32[2,3]"}}, {{"axis", 2}}),
           "softmax: `input` is [2, 3], and has no axis 2");
  CHECK_EQ(message("layer_norm", {{"input", "f32[2,3]"}, {"weight", "f32[2]"}}),
           "layer_norm: `weight` is [2], but must be [3]: the normalised axes of `input`, which is [2, 3]");
  CHECK_EQ(message("rms_norm", {{"input", "f32[3]"}, {"weight", "f16[3]"}}),
           "rms_norm: `weight` is f16, but `input` is f32");
  CHECK_EQ(message("layer_norm", {{"input", "f32[3]"}}, {{"eps", -1}}),
           "layer_norm: `eps` must be 0 or more, but is -1.0");
  CHECK_EQ(message("group_norm", {{"input", "f32[2,3]"}}, {{"groups", 2}}),
           "group_norm: `input` has 3 channels, which do not divide into 2 groups");
  CHECK_EQ(message("batch_norm", {{"input", "f32[2,3]"}}),
           "batch_norm: the input `running_mean` is not given");
  CHECK_EQ(message("batch_norm", {{"input", "f32[1,3]"}}, {{"training", true}}),
           "batch_norm: training needs more than one value for each channel, but `input` is [1, 3]");
  CHECK_EQ(message("cross_entropy", {{"input", "f32[2,3]"}, {"target", "i64[3]"}}),
           "cross_entropy: `target` is [3], but must be [2]: one class for each sample of `input`, which is "
           "[2, 3]");
}
