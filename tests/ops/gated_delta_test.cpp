#include <cmath>

#include <doctest/doctest.h>

#include <kiln/evaluate.h>
#include <kiln/registry.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln {
namespace {

struct Sizes {
  std::int64_t heads, tokens, dk, dv;
};

const OpDef& gated_delta() {
  static const Registry registry = Registry::builtin();
  return registry.at("gated_delta");
}

/// Keys are short and gates lie in (0, 1), which keeps the recurrence stable.
TensorMap random_inputs(const Sizes& s, DType type) {
  auto next = [seed = 0U](DType dtype, const Shape& shape, double scale, double shift) mutable {
    const Tensor tensor = test::random_tensor(f32, shape, ++seed);
    for (float& x : tensor.data<float>()) x = static_cast<float>(x * scale + shift);
    return tensor.cast(dtype);
  };
  return {{"q", next(type, {s.heads, s.tokens, s.dk}, 0.5, 0)},
          {"k", next(type, {s.heads, s.tokens, s.dk}, 0.8 / std::sqrt(s.dk + 1), 0)},
          {"v", next(type, {s.heads, s.tokens, s.dv}, 0.5, 0)},
          {"beta", next(type, {s.heads, s.tokens}, 0.25, 0.5)},
          {"log_decay", next(f32, {s.heads, s.tokens}, 0.1, -0.2)},
          {"initial", next(f32, {s.heads, s.dk, s.dv}, 0.5, 0)}};
}

/// The recurrence as a plain loop, in double.
TensorMap plain_loop(const Sizes& s, const TensorMap& inputs, double query_scale) {
  const auto values = [&](const char* name) { return inputs[name].cast(f64).to_vector<double>(); };
  const auto q = values("q"), k = values("k"), v = values("v"), beta = values("beta"),
             log_decay = values("log_decay");
  std::vector<double> state = values("initial");
  std::vector<double> out(v.size());
  for (std::int64_t token = 0; token < s.heads * s.tokens; ++token) {
    for (std::int64_t c = 0; c < s.dv; ++c) {
      const auto at = [&](std::int64_t r) -> double& {
        return state[(token / s.tokens * s.dk + r) * s.dv + c];
      };
      double recalled = 0;
      for (std::int64_t r = 0; r < s.dk; ++r)
        recalled += (at(r) *= std::exp(log_decay[token])) * k[token * s.dk + r];
      const double correction = (v[token * s.dv + c] - recalled) * beta[token];
      for (std::int64_t r = 0; r < s.dk; ++r) {
        out[token * s.dv + c] +=
            (at(r) += k[token * s.dk + r] * correction) * q[token * s.dk + r] * query_scale;
      }
    }
  }
  return {{"out", Tensor::of(out, inputs["v"].shape())},
          {"state", Tensor::of(state, inputs["initial"].shape())}};
}

double largest_error(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.shape() == expected.shape());
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual.get(i).to_double() - expected.get(i).to_double());
    if (!(error <= largest)) largest = std::isnan(error) ? INFINITY : error;
  }
  return largest;
}

using Run = std::function<TensorMap(const TensorMap& inputs)>;

/// On the reference at each tiling, and on each device at its own.
void everywhere(const std::function<void(const Run&)>& check) {
  const auto with = [&](const Target& target, const std::string& backend) {
    CAPTURE(backend);
    check([&](const TensorMap& inputs) {
      const OpProgram op(gated_delta(), to_inputs(inputs), {{"query_scale", 0.25}}, {.target = target});
      return test::run_on(backend, op.program(), op.arguments(to_inputs(inputs)));
    });
  };
  for (const Target& target : {Target::cpu(16, 32), Target::cuda()}) with(target, "reference");
  for (const Device& device : test::devices()) with(device.target(), device.name());
}

TEST_CASE("it follows the recurrence") {
  for (const auto& [sizes, type] : std::vector<std::pair<Sizes, DType>>{{{2, 19, 6, 70}, f32},
                                                                        {{1, 8, 131, 3}, f32},
                                                                        {{3, 1, 1, 1}, f32},
                                                                        {{2, 0, 4, 5}, f32},
                                                                        {{2, 3, 0, 5}, f32},
                                                                        {{0, 3, 4, 5}, f32},
                                                                        {{2, 9, 16, 33}, f16},
                                                                        {{2, 9, 16, 33}, bf16}}) {
    CAPTURE(sizes.tokens);
    CAPTURE(sizes.dk);
    const DType dtype = type;
    const TensorMap inputs = random_inputs(sizes, dtype);
    const TensorMap expected = plain_loop(sizes, inputs, 0.25);
    everywhere([&](const Run& run) {
      const TensorMap actual = run(inputs);
      CHECK_EQ(actual["out"].dtype(), dtype);
      CHECK_LT(largest_error(actual["out"], expected["out"]), dtype == f32   ? 1e-5
                                                              : dtype == f16 ? 1e-3
                                                                             : 8e-3);
      CHECK_LT(largest_error(actual["state"], expected["state"]), 1e-5);
    });
  }
}

TEST_CASE("two calls that pass the state along give the bits of one") {
  constexpr std::int64_t tokens = 21;
  constexpr std::int64_t cut = 11;
  const TensorMap inputs = random_inputs({2, tokens, 12, 37}, f32);
  const auto part = [&](std::int64_t from, std::int64_t to, const Tensor& initial) {
    TensorMap result = {{"initial", initial}};
    for (const char* name : {"q", "k", "v", "beta", "log_decay"})
      result.set(name, inputs[name].slice(1, from, to).to_host());
    return result;
  };
  everywhere([&](const Run& run) {
    const TensorMap whole = run(inputs);
    const TensorMap first = run(part(0, cut, inputs["initial"]));
    const TensorMap second = run(part(cut, tokens, first["state"]));
    CHECK_EQ(test::difference({{"out", first["out"]}}, {{"out", whole["out"].slice(1, 0, cut)}}), "");
    CHECK_EQ(
        test::difference(second, {{"out", whole["out"].slice(1, cut, tokens)}, {"state", whole["state"]}}),
        "");
  });
}

TEST_CASE("one program serves every number of tokens") {
  const auto spec = [](const char* text) { return TensorSpec::parse(text); };
  const OpProgram op(gated_delta(), {{"q", spec("f32[h,t,4]")},
                                     {"k", spec("f32[h,t,4]")},
                                     {"v", spec("f32[h,t,dv]")},
                                     {"beta", spec("f32[h,t]")},
                                     {"log_decay", spec("f32[h,t]")},
                                     {"initial", spec("f32[h,4,dv]")}});
  const Executable compiled = test::device("cpu").compile(op.program());
  for (const Sizes& sizes : {Sizes{1, 1, 4, 2}, Sizes{3, 17, 4, 40}}) {
    const TensorMap inputs = random_inputs(sizes, f32);
    CHECK_LT(largest_error(compiled.run(op.arguments(to_inputs(inputs)))["out"],
                           plain_loop(sizes, inputs, 1)["out"]),
             1e-5);
  }
}

TEST_CASE("a wrong type or shape is named") {
  const auto error_with = [](const std::string& name, const Tensor& tensor) {
    TensorMap inputs = random_inputs({2, 3, 4, 5}, f32);
    inputs.set(name, tensor);
    const Diagnostic error = test::error_of([&] { const OpProgram op(gated_delta(), to_inputs(inputs)); });
    CHECK_NE(error.message.find("`" + name + "`"), std::string::npos);
    return error.code;
  };
  CHECK_EQ(error_with("log_decay", Tensor(f16, {2, 3})), ErrorCode::type_mismatch);
  CHECK_EQ(error_with("v", Tensor(i32, {2, 3, 5})), ErrorCode::type_mismatch);
  CHECK_EQ(error_with("q", Tensor(f32, {4})), ErrorCode::shape_mismatch);
  CHECK_EQ(error_with("q", Tensor(f32, {2, 3, 16'385})), ErrorCode::limit_exceeded);
  CHECK_EQ(error_with("k", Tensor(f32, {2, 3, 5})), ErrorCode::shape_mismatch);
  CHECK_EQ(error_with("initial", Tensor(f32, {2, 5, 4})), ErrorCode::shape_mismatch);
}

}  // namespace
}  // namespace kiln
