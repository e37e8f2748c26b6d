#include <cmath>
#include <random>

#include <kiln/compare.h>
#include <kiln/evaluate.h>
#include <kiln/pointwise.h>

#include "ir/support/messages.h"
#include "ir/support/shape.h"
#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

using namespace kiln;
using test::difference;
using test::error_of;
using test::in_each_place;
using test::op;
using test::Place;

namespace {

using Floats = std::vector<float>;

/// From -3 to 3, so that sums of products are exact in any order.
Tensor small_integers(const Shape& shape, unsigned seed, DType type = f32) {
  Tensor tensor(f32, shape);
  std::mt19937 random(seed);
  for (float& value : tensor.data<float>()) value = static_cast<float>(random() % 7) - 3;
  return tensor.cast(type);
}

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (std::size_t i = 1; i <= b.size(); ++i) {
    if (a[a.size() - i] == 1) a[a.size() - i] = b[b.size() - i];
  }
  return a;
}

/// The position in `shape` of the element that is broadcast to position `flat` in `full`.
std::size_t source(std::size_t flat, const Shape& full, const Shape& shape) {
  std::size_t index = 0;
  std::size_t stride = 1;
  for (std::size_t i = 1; i <= shape.size(); ++i) {
    const auto size = static_cast<std::size_t>(shape[shape.size() - i]);
    const auto full_size = static_cast<std::size_t>(full[full.size() - i]);
    index += flat % full_size % size * stride;
    stride *= size;
    flat /= full_size;
  }
  return index;
}

/// `out = lhs * rhs` and its gradients, by a plain loop.
TensorMap model(const Tensor& lhs, const Tensor& rhs, const Tensor& grad_out) {
  const Shape& full = grad_out.shape();
  const Floats a = lhs.cast(f32).to_vector<float>();
  const Floats b = rhs.cast(f32).to_vector<float>();
  const Floats g = grad_out.cast(f32).to_vector<float>();
  Floats out(g.size());
  Floats grad_a(a.size());
  Floats grad_b(b.size());
  for (std::size_t i = 0; i < g.size(); ++i) {
    const std::size_t at_a = source(i, full, lhs.shape());
    const std::size_t at_b = source(i, full, rhs.shape());
    out[i] = a[at_a] * b[at_b];
    grad_a[at_a] += g[i] * b[at_b];
    grad_b[at_b] += g[i] * a[at_a];
  }
  return {{"out", Tensor::of(out, full).cast(lhs.dtype())},
          {"grad_lhs", Tensor::of(grad_a, lhs.shape()).cast(lhs.dtype())},
          {"grad_rhs", Tensor::of(grad_b, rhs.shape()).cast(lhs.dtype())}};
}

/// Exact, but for the sign of a zero.
void check_equal(const TensorMap& actual, const TensorMap& expected) {
  const auto found = compare(expected, actual, {.atol = 1e-30});
  CHECK_EQ(found ? found->message : "", "");
}

void check_mul(const Tensor& lhs, const Tensor& rhs) {
  INFO(ir::format_shape(lhs.shape()), " by ", ir::format_shape(rhs.shape()), " of ", name_of(lhs.dtype()));
  const Tensor grad_out = small_integers(broadcast(lhs.shape(), rhs.shape()), 3, lhs.dtype());
  const TensorMap expected = model(lhs, rhs, grad_out);
  in_each_place([&](const Place& place) {
    check_equal(place.run(op("mul"), {{"lhs", lhs}, {"rhs", rhs}}), expected);
    const TensorMap gradients =
        place.run(op("mul_backward"), {{"lhs", lhs}, {"rhs", rhs}, {"grad_out", grad_out}});
    CHECK_EQ(gradients.size(), 2);
    check_equal(gradients, expected);
  });
}

std::string buffers_given(const Program& program) {
  std::string names;
  for (const BufferInfo& buffer : program.buffers()) {
    if (buffer.access == BufferAccess::read) names += buffer.name + " ";
  }
  return names;
}

}  // namespace

TEST_CASE("operands broadcast, and gradients are summed, at every kind of shape") {
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{}, {}},
      {{1, 1}, {1}},
      {{20'011}, {}},
      {{3, 37, 130}, {37, 1}},
      {{70, 2100}, {2100}},
      {{3, 9001}, {3, 1}},
      {{2500, 3}, {3}},
      {{2500, 3}, {2500, 1}},
      {{41, 1}, {67}},
      {{5, 1, 33}, {5, 7, 1}},
      {{2, 1, 3, 1, 2, 1, 3, 1}, {2, 1, 2, 1, 3, 1, 2}},
      {{0, 3}, {1, 3}},
      {{4, 0}, {4, 1}},
      {{0}, {0}},
  };
  for (const auto& [lhs, rhs] : shapes) check_mul(small_integers(lhs, 1), small_integers(rhs, 2));
}

TEST_CASE("random broadcasts agree with a plain loop") {
  std::mt19937 random(7);
  const std::vector<std::int64_t> sizes = {1, 2, 3, 5, 8, 17, 70};
  for (unsigned trial = 0; trial < 150; ++trial) {
    Shape lhs;
    Shape rhs;
    for (std::int64_t total = 1; lhs.size() < 1 + trial % 5 && total < 500;) {
      const std::int64_t size = sizes[random() % sizes.size()];
      lhs.push_back(random() % 3 == 0 ? 1 : size);
      rhs.push_back(random() % 3 == 0 ? 1 : size);
      total *= size;
    }
    INFO(ir::format_shape(lhs), " by ", ir::format_shape(rhs));
    const TensorMap inputs = {{"lhs", small_integers(lhs, 1)},
                              {"rhs", small_integers(rhs, 2)},
                              {"grad_out", small_integers(broadcast(lhs, rhs), 3)}};
    const Place place{"reference", trial % 2 == 0 ? Target::cpu(8, 16) : Target::vulkan()};
    check_equal(place.run(op("mul_backward"), to_inputs(inputs)),
                model(inputs["lhs"], inputs["rhs"], inputs["grad_out"]));
  }
}

TEST_CASE("each float type works, and half types are summed in f32") {
  for (const DType type : {f16, bf16, f64})
    check_mul(small_integers({3001, 9}, 1, type), small_integers({9}, 2, type));
  const Tensor ones = Tensor::of(Floats(5000, 1)).cast(f16);
  const OpInputs inputs = {{"lhs", ones}, {"rhs", Tensor(f16, {})}, {"grad_out", ones}};
  CHECK_EQ(Registry::builtin().run("add_backward", inputs)["grad_rhs"].get(0).to_double(), 5000);
}

TEST_CASE("operands may be transposed, sliced or expanded") {
  const Tensor base = small_integers({70, 40}, 1);
  check_mul(base.transpose(0, 1), small_integers({70}, 2));
  check_mul(base.slice(0, 3, 60, 2).slice(1, 5, 38), small_integers({1, 1}, 2).expand({29, 1}));
  check_mul(small_integers({5, 1, 1}, 2), base.slice(1, 7, 8));
}

TEST_CASE("one program serves any strides, and any value of a named dimension") {
  const TensorSpec matrix{f32, {"rows", "columns"}, true};
  const OpInputs specs = {{"lhs", matrix},
                          {"rhs", TensorSpec::parse("f32[columns]")},
                          {"grad_out", TensorSpec::parse("f32[rows,columns]")}};
  const Tensor base = small_integers({150, 90}, 1);
  in_each_place([&](const Place& place) {
    const OpProgram built(op("mul_backward"), specs, {}, {.target = place.target});
    for (const Tensor& lhs : {base, base.transpose(0, 1), base.slice(0, 1, 2).expand({4, 90}),
                              base.slice(1, 2, 3), base.slice(0, 0, 0)}) {
      const Tensor rhs = small_integers({lhs.shape()[1]}, 2);
      const Tensor grad_out = small_integers(lhs.shape(), 3);
      check_equal(place.runner()(built.program(),
                                 built.arguments({{"lhs", lhs}, {"rhs", rhs}, {"grad_out", grad_out}})),
                  model(lhs, rhs, grad_out));
    }
  });
}

TEST_CASE("the forward works in place, over either operand") {
  for (const Device& device : test::devices()) {
    for (const std::string over : {"lhs", "rhs"}) {
      const Tensor wide = device.upload(Tensor::of<float>({1, 2, 3, 4, 5, 6}, {2, 3}));
      const Tensor row = device.upload(Tensor::of<float>({10, 20}));
      const OpInputs inputs = {{over, wide.transpose(0, 1)}, {over == "lhs" ? "rhs" : "lhs", row}};
      const OpProgram built(op("sub"), inputs, {{"in_place", over}}, {.target = device.target()});
      const Launch launch = device.compile(built.program()).bind(built.arguments(inputs));
      launch.start();
      launch.wait();
      CHECK_EQ(wide.to_vector<float>(),
               over == "lhs" ? Floats{-9, -8, -7, -16, -15, -14} : Floats{9, 8, 7, 16, 15, 14});
    }
  }
  const Tensor square = Tensor::of<float>({1, 2, 3, 4}, {2, 2});
  const OpInputs inputs = {{"lhs", square.transpose(0, 1)}, {"rhs", Tensor::of<float>({10})}};
  CHECK_EQ(difference(Registry::builtin().run("add", inputs, {{"in_place", "lhs"}}),
                      {{"out", Tensor::of<float>({11, 13, 12, 14}, {2, 2})}}),
           "");
  CHECK_EQ(error_of([&] { OpProgram(op("add"), inputs, {{"in_place", "rhs"}}); }).code,
           ErrorCode::shape_mismatch);
}

TEST_CASE("the backward adds into old gradients, and gives either alone") {
  const OpInputs inputs = {{"lhs", Tensor::of<float>({1, 2, 3, 4}, {2, 2})},
                           {"rhs", Tensor::of<float>({10, 20})},
                           {"grad_out", Tensor::of<float>({1, 1, 2, 2}, {2, 2})}};
  OpInputs with_old = inputs;
  with_old.emplace("old_grad_lhs", Tensor::of<float>({1, 2, 3, 4}, {2, 2}));
  with_old.emplace("old_grad_rhs", Tensor::of<float>({100, 200}));
  in_each_place([&](const Place& place) {
    CHECK_EQ(difference(place.run(op("mul_backward"), with_old),
                        {{"grad_lhs", Tensor::of<float>({11, 22, 23, 44}, {2, 2})},
                         {"grad_rhs", Tensor::of<float>({107, 210})}}),
             "");
    CHECK_EQ(difference(place.run(op("mul_backward"), inputs, {{"gradients", "lhs"}}),
                        {{"grad_lhs", Tensor::of<float>({10, 20, 20, 40}, {2, 2})}}),
             "");
    CHECK_EQ(difference(place.run(op("mul_backward"), inputs, {{"gradients", "rhs"}}),
                        {{"grad_rhs", Tensor::of<float>({7, 10})}}),
             "");
  });
  CHECK_EQ(error_of([&] { OpProgram(op("mul_backward"), with_old, {{"gradients", "lhs"}}); }).code,
           ErrorCode::invalid_argument);
}

TEST_CASE("the backward needs only the operands that its derivative reads") {
  const OpInputs specs = {{"lhs", TensorSpec::parse("f32[2,1]")},
                          {"rhs", TensorSpec::parse("f32[n]")},
                          {"grad_out", TensorSpec::parse("f32[2,n]")}};
  const auto needs = [&](const std::string& id, const char* gradients) {
    return buffers_given(OpProgram(op(id), specs, {{"gradients", gradients}}).program());
  };
  CHECK_EQ(needs("sub_backward", "both"), "grad_out ");
  CHECK_EQ(needs("mul_backward", "lhs"), "rhs grad_out ");
  CHECK_EQ(needs("mul_backward", "rhs"), "lhs grad_out ");
  CHECK_EQ(needs("div_backward", "lhs"), "rhs grad_out ");
  CHECK_EQ(needs("div_backward", "rhs"), "lhs rhs grad_out ");

  const OpInputs given = {{"grad_out", Tensor::of<float>({1, 2, 3, 4}, {2, 2})}};
  const OpProgram sub(op("sub_backward"), specs);
  CHECK_EQ(evaluate(sub.program(), sub.arguments(given))["grad_rhs"].to_vector<float>(), Floats{-4, -6});
  CHECK_EQ(error_of([&] { OpProgram(op("mul_backward"), specs).arguments(given); }).code,
           ErrorCode::missing_argument);
}

TEST_CASE("a user defines an op, with an attribute and one gradient of their own, in a few lines") {
  Registry registry = Registry::builtin();
  registry.add(pointwise("axpy", "alpha * lhs + round(rhs)",
                         [](const Expr& x, const Expr& y, const Attributes& given) {
                           return given.number("alpha") * x + round(y);
                         })
                   .attribute("alpha", 2)
                   .gradient("rhs", [](const auto&, const auto&, const auto& grad_out) { return grad_out; })
                   .fixture({.inputs = {{"lhs", Tensor::of<float>({1, 2})},
                                        {"rhs", Tensor::of<float>({9.75})},
                                        {"grad_out", Tensor::of<float>({1, 5})}},
                             .attributes = {{"alpha", 3}},
                             .expected = {{"out", Tensor::of<float>({13, 16})},
                                          {"grad_lhs", Tensor::of<float>({3, 15})},
                                          {"grad_rhs", Tensor::of<float>({6})}}}));
  CHECK_EQ(registry.at("axpy").backward, "axpy_backward");
  in_each_place([&](const Place& place) {
    for (const char* id : {"axpy", "axpy_backward"})
      CHECK_NOTHROW(check(registry.at(id), place.target, place.runner()));
  });
}

TEST_CASE("each derived gradient agrees with a central difference") {
  using X = const Expr&;
  const std::vector<Formula> formulas = {
      [](X x) { return x * sigmoid(x) - sigmoid(-x); },
      [](X x) { return sqrt(x) + rsqrt(x) * abs(x - 1); },
      [](X x) { return exp(x) - exp2(x) * expm1(-x); },
      [](X x) { return log(x) + log2(x) * log1p(x); },
      [](X x) { return sin(x) * cos(2 * x) + tanh(x) / erf(x); },
      [](X x) { return pow(x, x) + fma(x, x * x, -x) + floor(x); },
      [](X x) { return clamp(x, 0.5, 2) + clamp(1, x, 2) + clamp(2, 0, x) + min(x, 1) * max(x, 2); },
      [](X x) { return select(x > 1, log(x - 1), x * x) + cast(f64, cast(i32, x)); },
  };
  const std::vector<double> points = {0.3, 0.9, 1.7, 2.6};
  constexpr double step = 1e-6;
  for (const Formula& formula : formulas) {
    Registry registry;
    registry.add(pointwise("f", "", formula));
    for (const double x : points) {
      const auto f =
          registry.run("f", {{"input", Tensor::of({x - step, x + step})}})["out"].to_vector<double>();
      const TensorMap slope =
          registry.run("f_backward", {{"input", Tensor::of({x})}, {"grad_out", Tensor::of({2.0})}});
      CHECK_EQ(slope["grad_input"].get(0).to_double(), doctest::Approx((f[1] - f[0]) / step).epsilon(1e-7));
    }
  }
}

TEST_CASE("sigmoid's gradient is right at 0 and far from it") {
  Registry registry;
  registry.add(pointwise("sigmoid", "", sigmoid));
  const OpInputs inputs = {{"input", Tensor::of<float>({-200, 0, 200})},
                           {"grad_out", Tensor::of<float>({1, 1, 1})}};
  CHECK_EQ(registry.run("sigmoid_backward", inputs)["grad_input"].to_vector<float>(), Floats{0, 0.25, 0});
}
