#include <cmath>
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

/// The loss and its gradient, by a plain loop in f64.
TensorMap model(const Tensor& prediction, const Tensor& target, const Tensor& grad_out, double beta,
                const std::string& reduction) {
  const std::size_t n = prediction.size();
  const double scale = reduction == "mean" ? 1.0 / static_cast<double>(n) : 1;
  const bool is_reduced = reduction != "none";
  const Tensor out(f64, is_reduced ? Shape{} : prediction.shape());
  const Tensor gradient(f64, prediction.shape());
  for (std::size_t i = 0; i < n; ++i) {
    const double d = prediction.get(i).to_double() - target.get(i).to_double();
    const bool is_near = std::abs(d) < beta;
    const double sign = d > 0 ? 1 : d < 0 ? -1 : 0;
    out.data<double>()[is_reduced ? 0 : i] += scale * (is_near ? d * d / (2 * beta) : std::abs(d) - beta / 2);
    gradient.data<double>()[i] =
        scale * (is_near ? d / beta : sign) * grad_out.get(is_reduced ? 0 : i).to_double();
  }
  return {{"out", out.cast(prediction.dtype())}, {"grad_prediction", gradient.cast(prediction.dtype())}};
}

void check_close(const TensorMap& actual, const TensorMap& expected, double rtol) {
  const auto found = compare(expected, actual, {.rtol = rtol, .atol = 1e-12});
  CHECK_EQ(found ? found->message : "", "");
}

}  // namespace

TEST_CASE("each reduction, beta and type agrees with a plain loop") {
  struct Case {
    DType type;
    Shape shape;
    double beta;
    std::string reduction;
    double rtol;
  };
  for (const Case& each : std::vector<Case>{{f32, {20'011}, 1, "mean", 2e-6},
                                            {f32, {7, 3, 11}, 0.3, "none", 2e-6},
                                            {f32, {}, 0, "sum", 2e-6},
                                            {f64, {5, 77}, 2, "sum", 1e-14},
                                            {f16, {9001}, 1, "mean", 2e-3},
                                            {bf16, {300}, 0.5, "none", 1e-2}}) {
    INFO(name_of(each.type), ", beta ", each.beta, ", ", each.reduction);
    const Tensor prediction = random_tensor(each.type, each.shape, 1);
    const Tensor target = random_tensor(each.type, each.shape, 2);
    const Tensor grad_out = each.reduction == "none" ? random_tensor(each.type, each.shape, 3)
                                                     : Tensor::of<float>({4096}, {}).cast(each.type);
    const TensorMap expected = model(prediction, target, grad_out, each.beta, each.reduction);
    const Attributes attributes = {{"beta", each.beta}, {"reduction", each.reduction}};
    OpInputs inputs = {{"prediction", prediction}, {"target", target}};
    test::in_each_place([&](const Place& place) {
      check_close(place.run(op("smooth_l1"), inputs, attributes), expected, each.rtol);
    });
    inputs.emplace("grad_out", grad_out);
    test::in_each_place([&](const Place& place) {
      check_close(place.run(op("smooth_l1_backward"), inputs, attributes), expected, each.rtol);
    });
  }
}

TEST_CASE("one compiled program serves every length") {
  const Tensor four(f32, {4});
  for (const Device& device : test::devices()) {
    const OpProgram built(op("smooth_l1"), {{"prediction", four}, {"target", four}}, {},
                          {.target = device.target()});
    const Executable loss = device.compile(built.program());
    for (const std::int64_t n : {1, 63, 8192, 8193, 300'007}) {
      const Tensor prediction = random_tensor(f32, {n}, 1);
      const Tensor target = random_tensor(f32, {n}, 2);
      check_close(loss.run({{"prediction", prediction}, {"target", target}}),
                  model(prediction, target, four, 1, "mean"), 2e-6);
    }
    const Tensor empty(f32, {0});
    CHECK_EQ(error_of([&] { loss.run({{"prediction", empty}, {"target", empty}}); }).code,
             ErrorCode::empty_input);
    CHECK_EQ(error_of([&] { loss.run({{"prediction", four}, {"target", empty}}); }).code,
             ErrorCode::shape_mismatch);
  }
}

TEST_CASE("each kind of bad input has an error of its own") {
  const Tensor four(f32, {4});
  const Tensor on_gpu = test::device(test::some_gpu()).upload(four);
  for (const std::string id : {"smooth_l1", "smooth_l1_backward"}) {
    const auto code = [&](const Tensor& prediction, const Tensor& target, const Attributes& attributes = {}) {
      OpInputs inputs = {{"prediction", prediction}, {"target", target}};
      if (id == "smooth_l1_backward") inputs.emplace("grad_out", Tensor(f32, {}));
      const Diagnostic error = error_of([&] { OpProgram(op(id), inputs, attributes); });
      CHECK(error.message.starts_with(id + ": "));
      return error.code;
    };
    CHECK_EQ(code(Tensor(f32, {3, 0}), Tensor(f32, {3, 0})), ErrorCode::empty_input);
    CHECK_EQ(code(four, Tensor(f32, {2, 2})), ErrorCode::shape_mismatch);
    CHECK_EQ(code(four, Tensor(f32, {1})), ErrorCode::shape_mismatch);
    CHECK_EQ(code(Tensor(i32, {4}), Tensor(i32, {4})), ErrorCode::type_mismatch);
    CHECK_EQ(code(four, Tensor(f64, {4})), ErrorCode::type_mismatch);
    CHECK_EQ(code(four, on_gpu), ErrorCode::device_mismatch);
    CHECK_EQ(code(four, four, {{"beta", -1}}), ErrorCode::invalid_argument);
  }
}

TEST_CASE("an empty sum is 0, and a NaN comes through") {
  const Registry registry = Registry::builtin();
  const OpInputs empty = {{"prediction", Tensor(f32, {0})}, {"target", Tensor(f32, {0})}};
  CHECK_EQ(registry.run("smooth_l1", empty, {{"reduction", "sum"}})["out"].get(0), Scalar(0.0F));
  OpInputs inputs = {{"prediction", Tensor::of({std::numeric_limits<float>::quiet_NaN()})},
                     {"target", Tensor(f32, {1})}};
  CHECK(std::isnan(registry.run("smooth_l1", inputs)["out"].get(0).to_double()));
  inputs.emplace("grad_out", Tensor::of({1.0F}));
  CHECK(std::isnan(registry.run("smooth_l1_backward", inputs)["grad_prediction"].get(0).to_double()));
}
