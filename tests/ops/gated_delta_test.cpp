#include <cmath>
#include <cstdlib>
#include <numeric>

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

const OpDef& gated_delta(const char* id = "gated_delta") {
  static const Registry registry = Registry::builtin();
  return registry.at(id);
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

/// The gradients, by walking back over every token's state, in double.
TensorMap plain_loop_back(const Sizes& s, const TensorMap& inputs, double query_scale) {
  std::map<std::string, std::vector<double>> x, grad;
  for (const auto& [name, tensor] : inputs) {
    x[name] = tensor.cast(f64).to_vector<double>();
    grad[name].resize(tensor.size());
  }
  if (inputs.contains("grad_state")) grad["initial"] = x["grad_state"];
  for (std::int64_t column = 0; column < s.heads * s.dv; ++column) {
    const std::int64_t head = column / s.dv, c = column % s.dv;
    std::vector<double> state(s.dk), errors;
    std::vector<std::vector<double>> decayed;
    for (std::int64_t r = 0; r < s.dk; ++r) state[r] = x["initial"][(head * s.dk + r) * s.dv + c];
    for (std::int64_t t = head * s.tokens; t < (head + 1) * s.tokens; ++t) {
      const double* k = x["k"].data() + t * s.dk;
      for (double& element : state) element *= std::exp(x["log_decay"][t]);
      decayed.push_back(state);
      errors.push_back(x["v"][t * s.dv + c] - std::inner_product(state.begin(), state.end(), k, 0.0));
      for (std::int64_t r = 0; r < s.dk; ++r) state[r] += k[r] * x["beta"][t] * errors.back();
    }
    double* const adjoints = grad["initial"].data();
    const auto g = [&](std::int64_t r) -> double& { return adjoints[(head * s.dk + r) * s.dv + c]; };
    for (std::int64_t t = (head + 1) * s.tokens; t-- > head * s.tokens;
         decayed.pop_back(), errors.pop_back()) {
      const double *q = x["q"].data() + t * s.dk, *k = x["k"].data() + t * s.dk;
      double *grad_q = grad["q"].data() + t * s.dk, *grad_k = grad["k"].data() + t * s.dk;
      const double pull = x["grad_out"][t * s.dv + c] * query_scale, beta = x["beta"][t];
      double slope = 0, of_decay = 0;
      for (std::int64_t r = 0; r < s.dk; ++r) slope += (g(r) += q[r] * pull) * k[r];
      for (std::int64_t r = 0; r < s.dk; ++r) {
        grad_q[r] += (decayed.back()[r] + k[r] * beta * errors.back()) * pull;
        grad_k[r] += beta * (g(r) * errors.back() - decayed.back()[r] * slope);
        of_decay += (g(r) -= k[r] * beta * slope) * decayed.back()[r];
      }
      const double decay = std::exp(x["log_decay"][t]);
      for (std::int64_t r = 0; r < s.dk; ++r) g(r) *= decay;
      grad["v"][t * s.dv + c] = beta * slope;
      grad["beta"][t] += slope * errors.back();
      grad["log_decay"][t] += of_decay;
    }
  }
  TensorMap result;
  for (const std::string name : {"q", "k", "v", "beta", "log_decay", "initial"})
    result.set("grad_" + name, Tensor::of(grad[name], inputs[name].shape()));
  return result;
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
void everywhere(const std::function<void(const Run&)>& check, const char* id = "gated_delta",
                bool on_vulkan = true) {
  const auto with = [&](const Target& target, const std::string& backend) {
    CAPTURE(backend);
    check([&](const TensorMap& inputs) {
      const OpProgram op(gated_delta(id), to_inputs(inputs), {{"query_scale", 0.25}}, {.target = target});
      return test::run_on(backend, op.program(), op.arguments(to_inputs(inputs)));
    });
  };
  for (const Target& target : {Target::cpu(16, 32), Target::cuda()}) with(target, "reference");
  for (const Device& device : test::devices()) {
    if (on_vulkan || device.name() != "vulkan") with(device.target(), device.name());
  }
}

TEST_CASE("it follows the recurrence") {
  for (const auto& [sizes, type] : std::vector<std::pair<Sizes, DType>>{{{2, 19, 6, 70}, f32},
                                                                        {{1, 8, 131, 3}, f32},
                                                                        {{1, 3, 1030, 2}, f32},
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

TEST_CASE("the backward gives the gradients, however strong the decay") {
  struct Case {
    Sizes sizes;
    DType type = f32;
    bool has_grad_state = true;
    float log_decay = 0;  // Added to each.
  };
  for (const Case& c :
       {Case{{2, 37, 35, 70}}, Case{{1, 32, 3, 5}, f32, false, -30}, Case{{2, 19, 8, 16}, f16},
        Case{{1, 2, 131, 1}}, Case{{2, 0, 2, 3}}, Case{{1, 3, 0, 2}}, Case{{1, 3, 2, 0}}}) {
    CAPTURE(c.sizes.tokens);
    CAPTURE(c.sizes.dk);
    TensorMap inputs = random_inputs(c.sizes, c.type);
    for (float& x : inputs["log_decay"].data<float>()) x += c.log_decay;
    inputs.set("grad_out", test::random_tensor(c.type, inputs["v"].shape(), 11));
    if (c.has_grad_state) inputs.set("grad_state", test::random_tensor(f32, inputs["initial"].shape(), 12));
    const TensorMap expected = plain_loop_back(c.sizes, inputs, 0.25);
    // Lavapipe is slow to compile these.
    const bool on_vulkan = c.sizes.tokens == 37 || std::getenv("KILN_FULL_TESTS") != nullptr;
    everywhere(
        [&](const Run& run) {
          TensorMap actual;
          for (const auto& [name, tensor] : run(inputs)) actual.set(name, tensor.cast(f64));
          const Tolerance tolerance = {.atol = 1e-30, .of_largest = c.type == f32 ? 3e-6 : 1e-3};
          CHECK_EQ(compare(actual, expected, tolerance).value_or(Difference{}).message, "");
        },
        "gated_delta_backward", on_vulkan);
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

TEST_CASE("keys may be as long as the limit") {
  const Sizes sizes = {1, 2, 16'384, 1};
  const TensorMap inputs = random_inputs(sizes, f32);
  const OpProgram op(gated_delta(), to_inputs(inputs));
  CHECK_LT(largest_error(test::run_on("cpu", op.program(), op.arguments(to_inputs(inputs)))["state"],
                         plain_loop(sizes, inputs, 1)["state"]),
           1e-5);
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
