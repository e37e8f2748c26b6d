#include <cmath>
#include <complex>
#include <cstdlib>
#include <limits>

#include <doctest/doctest.h>

#include <kiln/evaluate.h>
#include <kiln/registry.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

namespace kiln {
namespace {

using test::op;
using Doubles = std::vector<double>;
using Lengths = std::vector<std::int32_t>;

constexpr double infinity = std::numeric_limits<double>::infinity();

struct Case {
  const char* name;
  std::int64_t batch, heads, key_heads, queries, keys, d, dv;
  bool causal = false;
  DType type = f32;
  Shape mask = {};  ///< Of rank 4, if there is one.
  DType mask_type = boolean;
  Lengths lengths = {};
  std::int64_t window = 0;
  double softcap = 0;

  std::int64_t used(std::int64_t b) const { return lengths.empty() ? keys : lengths[b]; }
  Attributes attributes() const {
    Attributes all = {{"causal", causal}};
    if (window != 0) all.set("window", window);
    if (softcap != 0) all.set("softcap", softcap);
    return all;
  }
};

/// What is not in use of the cache holds NaN, and the mask's first row hides everything.
TensorMap random_inputs(const Case& c) {
  TensorMap inputs = {{"q", test::random_tensor(c.type, {c.batch, c.heads, c.queries, c.d}, 1)}};
  for (const auto& [name, width] : {std::pair{"k", c.d}, std::pair{"v", c.dv}}) {
    Tensor cache = test::random_tensor(f64, {c.batch, c.key_heads, c.keys, width}, name[0]);
    for (std::int64_t i = 0; i < std::ssize(cache); ++i) {
      if (i / width % c.keys >= c.used(i / width / c.keys / c.key_heads)) cache.data<double>()[i] = NAN;
    }
    inputs.set(name, cache.cast(c.type));
  }
  if (!c.mask.empty()) {
    Tensor mask = test::random_tensor(f64, c.mask, 2);
    const double hidden = c.mask_type == boolean ? 0 : -infinity;
    for (std::int64_t i = 0; i < std::ssize(mask); ++i) {
      if (i < c.mask[3] || mask.data<double>()[i] < -1) mask.data<double>()[i] = hidden;
    }
    inputs.set("mask", mask.cast(c.mask_type));
  }
  if (!c.lengths.empty()) inputs.set("key_length", Tensor::of(c.lengths));
  return inputs;
}

Tensor random_gradient(const Case& c) {
  return test::random_tensor(c.type, {c.batch, c.heads, c.queries, c.dv}, 3);
}

/// The results of both ops, by plain loops in double.
TensorMap plain_loops(const Case& c, const TensorMap& inputs) {
  const auto values = [](const Tensor& tensor) { return tensor.cast(f64).to_vector<double>(); };
  const Doubles q = values(inputs["q"]), k = values(inputs["k"]), v = values(inputs["v"]);
  const Doubles grad_out = values(random_gradient(c));
  const Doubles mask = c.mask.empty() ? Doubles() : values(inputs["mask"]);
  const double scale = c.d == 0 ? 1 : 1 / std::sqrt(c.d);
  Doubles out(grad_out.size()), logsumexp, grad_q(q.size()), grad_k(k.size()), grad_v(v.size());
  for (std::int64_t row = 0; row < c.batch * c.heads * c.queries; ++row) {
    const std::int64_t i = row % c.queries, h = row / c.queries % c.heads, b = row / c.queries / c.heads;
    const std::int64_t first = (b * c.key_heads + h / (c.heads / c.key_heads)) * c.keys;
    const std::int64_t shift = c.lengths.empty() ? 0 : c.used(b) - c.queries;
    const std::int64_t seen = c.causal ? std::clamp<std::int64_t>(i + 1 + shift, 0, c.used(b)) : c.used(b);
    Doubles weights(seen), slopes(seen), scales(seen, scale);
    double total = 0;
    for (std::int64_t j = 0; j < seen; ++j) {
      double score = 0;
      for (std::int64_t x = 0; x < c.d; ++x) score += q[row * c.d + x] * k[(first + j) * c.d + x] * scale;
      if (c.window != 0 && i + shift - j >= c.window) continue;
      if (c.softcap != 0) {
        scales[j] /= std::pow(std::cosh(score / c.softcap), 2);
        score = c.softcap * std::tanh(score / c.softcap);
      }
      if (!mask.empty()) {
        const Shape& m = c.mask;
        const double given = mask[((b % m[0] * m[1] + h % m[1]) * m[2] + i % m[2]) * m[3] + j % m[3]];
        score += c.mask_type == boolean ? std::log(given) : given;
      }
      total += weights[j] = std::exp(score);
    }
    logsumexp.push_back(std::log(total));
    if (total == 0) continue;
    double mean = 0;
    for (std::int64_t j = 0; j < seen; ++j) {
      weights[j] /= total;
      for (std::int64_t x = 0; x < c.dv; ++x) {
        out[row * c.dv + x] += weights[j] * v[(first + j) * c.dv + x];
        grad_v[(first + j) * c.dv + x] += weights[j] * grad_out[row * c.dv + x];
        slopes[j] += grad_out[row * c.dv + x] * v[(first + j) * c.dv + x];
      }
      mean += weights[j] * slopes[j];
    }
    for (std::int64_t j = 0; j < seen; ++j) {
      for (std::int64_t x = 0; x < c.d; ++x) {
        grad_q[row * c.d + x] += weights[j] * (slopes[j] - mean) * scales[j] * k[(first + j) * c.d + x];
        grad_k[(first + j) * c.d + x] += weights[j] * (slopes[j] - mean) * scales[j] * q[row * c.d + x];
      }
    }
  }
  return {{"out", Tensor::of(out, {c.batch, c.heads, c.queries, c.dv})},
          {"logsumexp", Tensor::of(logsumexp, {c.batch, c.heads, c.queries})},
          {"grad_q", Tensor::of(grad_q, inputs["q"].shape())},
          {"grad_k", Tensor::of(grad_k, inputs["k"].shape())},
          {"grad_v", Tensor::of(grad_v, inputs["v"].shape())}};
}

void check_close(const TensorMap& actual, const TensorMap& exact) {
  for (const auto& [name, tensor] : actual) {
    const DType type = tensor.dtype();
    const double within = type == f64 ? 1e-13 : type == f32 ? 2e-5 : type == f16 ? 2e-3 : 2e-2;
    const auto difference =
        compare({{name, tensor.cast(f64)}}, {{name, exact[name]}}, {.rtol = within, .atol = within});
    CHECK_EQ(difference.value_or(Difference{}).message, "");
  }
}

void check_forward(const Case& c, const test::Place& place) {
  INFO(std::string(c.name));
  const TensorMap inputs = random_inputs(c);
  Attributes attributes = c.attributes();
  attributes.set("return_logsumexp", true);
  const TensorMap actual = place.run(op("attention"), to_inputs(inputs), attributes);
  CHECK_EQ(actual["out"].dtype(), c.type);
  CHECK_EQ(actual["logsumexp"].dtype(), compute_type(c.type));
  check_close(actual, plain_loops(c, inputs));
}

void check_backward(const Case& c, const test::Place& place, bool saved) {
  INFO(std::string(c.name));
  TensorMap inputs = random_inputs(c);
  const TensorMap exact = plain_loops(c, inputs);
  inputs.set("grad_out", random_gradient(c));
  if (saved) {
    inputs.set("out", exact["out"].cast(c.type));
    inputs.set("logsumexp", exact["logsumexp"].cast(compute_type(c.type)));
  }
  const TensorMap actual = place.run(op("attention_backward"), to_inputs(inputs), c.attributes());
  CHECK_EQ(actual.size(), 3);
  check_close(actual, exact);
}

/// Lavapipe takes seconds to compile these kernels, so it gets only a few of them unless the tests are full.
bool is_affordable(const test::Place& place) {
  return place.backend != "vulkan" || std::getenv("KILN_FULL_TESTS") != nullptr;
}

/// Between them they take each path of each tiling.
std::vector<Case> many_queries() {
  return {{"whole and partial blocks", 1, 1, 1, 197, 197, 16, 16, true},
          {"odd widths, and a mask", 2, 1, 1, 19, 70, 5, 71, false, f32, {2, 1, 19, 70}},
          {"groups over a cache", 3, 6, 2, 11, 80, 8, 4, true, f16, {1, 6, 1, 80}, f16, {77, 5, 0}},
          {"more queries than keys", 1, 1, 1, 40, 3, 67, 132, true, f64},
          {"padding", 2, 2, 1, 12, 9, 4, 40, false, bf16, {2, 1, 1, 9}, f32}};
}

std::vector<Case> few_queries() {
  return {{"keys in parts", 1, 2, 2, 1, 1100, 32, 16, true, f32, {}, boolean, {1031}},
          {"groups, and a mask", 2, 6, 2, 2, 37, 70, 3, true, bf16, {2, 6, 2, 37}, boolean, {37, 1}},
          {"wide heads", 1, 2, 1, 1, 130, 260, 258, false, f64}};
}

std::vector<Case> without_elements() {
  return {{"no keys", 1, 2, 1, 20, 0, 3, 2, true}, {"no keys for one query", 1, 1, 1, 1, 0, 3, 2},
          {"no queries", 1, 1, 1, 0, 4, 3, 2},     {"no heads", 1, 0, 2, 3, 4, 3, 2},
          {"no features", 1, 1, 1, 20, 4, 0, 2},   {"no values", 1, 1, 1, 20, 4, 3, 0}};
}

TEST_CASE("attention follows its formula") {
  test::in_each_place([](const test::Place& place) {
    for (const std::vector<Case>& cases : {many_queries(), few_queries()}) {
      for (const Case& c : cases) {
        if (is_affordable(place) || &c == cases.data()) check_forward(c, place);
      }
    }
  });
}

TEST_CASE("attention_backward gives the gradients, with the forward's results or without") {
  const std::vector<Case> cases = many_queries();
  test::in_each_place([&](const test::Place& place) {
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const bool is_reference = place.backend == "reference";
      if (is_reference || (i % 2 == 0 && is_affordable(place))) check_backward(cases[i], place, false);
      if (is_reference || i == 1) check_backward(cases[i], place, true);
    }
  });
}

TEST_CASE("on matrix units, attention and its gradients follow their formulas") {
  const std::vector<Case> cases = {
      {"several blocks", 1, 1, 1, 150, 150, 32, 32, true, f16},
      {"all options", 2, 4, 2, 37, 140, 24, 9, true, f16, {2, 1, 37, 140}, f32, {133, 20}, 45, 1.5},
      {"a window past the last key", 1, 1, 1, 150, 70, 8, 8, true, bf16, {}, boolean, {}, 9},
      {"wide heads", 1, 1, 1, 20, 40, 128, 128, false, bf16, {1, 1, 20, 40}},
      {"no keys", 1, 2, 1, 20, 0, 3, 2, true, f16}};
  test::in_each_place([&](const test::Place& place) {
    if (!place.target.has(Target::Feature::matrix_units)) return;
    for (const Case& c : cases) {
      if (!is_affordable(place) && &c != cases.data()) return;
      TensorMap inputs = random_inputs(c);
      const TensorMap exact = plain_loops(c, inputs);
      Attributes attributes = c.attributes();
      for (const char* flag : {"return_logsumexp", "return_unrounded_out"}) attributes.set(flag, true);
      const OpProgram forward(op("attention"), to_inputs(inputs), attributes, {.target = place.target});
      CHECK_EQ(test::has(forward.program().to_text(), "tile_product"),
               place.target.kind() == Target::Kind::cuda);
      const TensorMap saved = place.runner()(forward.program(), forward.arguments(to_inputs(inputs)));
      INFO(std::string(c.name));
      check_close({{"out", saved["out"]}, {"logsumexp", saved["logsumexp"]}}, exact);
      inputs.set("grad_out", random_gradient(c));
      // The other cases find the statistics again.
      if ((&c - cases.data()) % 2 == 0) {
        for (const char* name : {"logsumexp", "unrounded_out"}) inputs.set(name, saved[name]);
      }
      check_close(place.run(op("attention_backward"), to_inputs(inputs), c.attributes()), exact);
    }
  });
}

TEST_CASE("a sliding window and a soft cap follow their formulas") {
  const std::vector<Case> cases = {
      {"both, over a cache", 3, 4, 2, 70, 200, 8, 4, true, f32, {1, 1, 70, 200}, f32, {190, 30, 0}, 45, 1.5},
      {"queries past the last key's window", 1, 1, 1, 150, 70, 4, 4, true, f32, {}, boolean, {}, 9},
      {"one query, keys in parts", 1, 1, 1, 1, 1100, 4, 4, true, f32, {}, boolean, {1090}, 700, 0.5}};
  test::in_each_place([&](const test::Place& place) {
    for (const Case& c : cases) {
      if (!is_affordable(place)) return;
      check_forward(c, place);
      if (place.backend == "reference" || &c == cases.data()) check_backward(c, place, &c != cases.data());
    }
  });
  for (const Attributes& bad : {Attributes{{"window", 3}},
                                {{"window", 0}, {"causal", true}},
                                {{"softcap", 0}},
                                {{"softcap", 1e-44}}}) {
    const OpInputs inputs = to_inputs(random_inputs(cases[1]));
    CHECK_EQ(test::error_of([&] { const OpProgram built(op("attention"), inputs, bad); }).code,
             ErrorCode::invalid_argument);
  }
}

TEST_CASE("the other targets' tilings, and those for the widest heads, are right") {
  for (const Target& target : {Target::cpu(8, 16), Target::cpu(4, 32), Target::vulkan()}) {
    for (const Case& c : {many_queries()[1], many_queries()[2], few_queries()[1]}) {
      check_forward(c, {"reference", target});
      check_backward(c, {"reference", target}, false);
    }
  }
  const Case widest = {"widest", 1, 1, 1, 9, 2, 2048, 2048, false, f16};
  check_backward(widest, {"cpu", Target::cpu(16, 32)}, false);
}

TEST_CASE("a dimension may be 0") {
  for (const Target& target : {Target::cpu(16, 32), Target::cuda()}) {
    for (const Case& c : without_elements()) {
      check_forward(c, {"reference", target});
      check_backward(c, {"reference", target}, c.dv == 0);
    }
  }
}

TEST_CASE("one program serves a prompt and every decoding step") {
  const auto spec = [](const char* text) { return TensorSpec::parse(text); };
  const OpInputs specs = {{"q", spec("f32[b,h,t,8]")},
                          {"k", spec("f32[b,g,n,8]")},
                          {"v", spec("f32[b,g,n,12]")},
                          {"key_length", spec("i32[b]")}};
  test::in_each_place([&](const test::Place& place) {
    if (!is_affordable(place)) return;
    const OpProgram built(op("attention"), specs, {{"causal", true}}, {.target = place.target});
    Runner run = place.runner();
    if (place.backend != "reference") {
      run = [compiled = test::device(place.backend).compile(built.program())](
                const Program&, const Arguments& arguments) { return compiled.run(arguments); };
    }
    for (const auto& [tokens, used] : {std::pair{70, 70}, {1, 71}, {3, 74}, {1, 1050}}) {
      const Case c = {"", 2, 4, 2, tokens, 1060, 8, 12, true, f32, {}, boolean, {used, used - 1}};
      const TensorMap inputs = random_inputs(c);
      check_close(run(built.program(), built.arguments(to_inputs(inputs))), plain_loops(c, inputs));
    }
  });
}

TEST_CASE("strided operands are read where they lie") {
  for (const std::int64_t queries : {1, 20}) {
    const Case c = {"", 1, 2, 2, queries, 21, 6, 6, true, f32, {}, boolean, {21}};
    const TensorMap whole = random_inputs({"", 1, 2, 2, 30, 30, 8, 8});
    TensorMap inputs = {{"key_length", Tensor::of(c.lengths)}};
    for (const char* name : {"q", "k", "v"})
      inputs.set(name, whole[name].slice(2, 2, name[0] == 'q' ? 2 + queries : 23).slice(3, 1, 7));
    check_close(test::Place{"cpu", Target::cpu()}.run(op("attention"), to_inputs(inputs), c.attributes()),
                plain_loops(c, inputs));
  }
}

TEST_CASE("scores of any size are still scores, and a NaN is not lost") {
  constexpr float least = std::numeric_limits<float>::lowest();
  // With q = 0 the scores are the mask. The values are 1 and 3.
  const Tensor mask = Tensor::of<float>({-20000, -20001, 1e30F, 0, least, least, NAN, 0}, {4, 1, 2});
  const Doubles expected = {1.5378828, 1, 2, NAN};
  for (const std::int64_t queries : {1, 17}) {
    TensorMap inputs = {{"q", Tensor(f32, {4, queries, 1})},
                        {"k", Tensor(f32, {1, 2, 1})},
                        {"v", Tensor::of<float>({1, 3}, {1, 2, 1})},
                        {"mask", mask}};
    Doubles each;
    for (const double value : expected) each.insert(each.end(), queries, value);
    test::in_each_place([&](const test::Place& place) {
      if (!is_affordable(place)) return;
      check_close(place.run(op("attention"), to_inputs(inputs)),
                  {{"out", Tensor::of(each, {4, queries, 1})}});
    });
  }
  const Tensor one = Tensor::of<float>({1}, {1, 1});
  const TensorMap gradients = test::Place{"reference", Target::cpu()}.run(
      op("attention_backward"), {{"q", one},
                                 {"k", Tensor(f32, {2, 1})},
                                 {"v", Tensor(f32, {2, 1})},
                                 {"mask", Tensor::of<float>({least})},
                                 {"grad_out", one}});
  CHECK_EQ(gradients["grad_v"].to_vector<float>(), std::vector{0.5F, 0.5F});
}

TEST_CASE("a length outside the cache is a fault") {
  test::in_each_place([](const test::Place& place) {
    if (!is_affordable(place)) return;
    TensorMap inputs = random_inputs({"", 1, 1, 1, 1, 5, 2, 2});
    for (const Tensor& length :
         {Tensor::of<std::int32_t>({-1}), Tensor::of<std::int64_t>({(1LL << 32) + 1})}) {
      inputs.set("key_length", length);
      const Diagnostic error = test::error_of([&] { place.run(op("attention"), to_inputs(inputs)); });
      CHECK_EQ(error.code, ErrorCode::assertion);
      CHECK_NE(error.message.find("`key_length`"), std::string::npos);
    }
  });
}

TEST_CASE("rope turns each pair by its position's angle, and its backward turns them back") {
  constexpr std::int64_t heads = 3, tokens = 7, pairs = 19, width = 41, length = 5;
  std::vector<float> cosines, sines;
  for (int i = 0; i < length * pairs; ++i) {
    cosines.push_back(std::cos(static_cast<float>(i)));
    sines.push_back(std::sin(static_cast<float>(i)));
  }
  const Lengths positions = {4, 0, 1, 1, 3, 2, 4};
  const Tensor input = test::random_tensor(f32, {heads, tokens, width}, 1).cast(f64);
  const TensorMap inputs = {{"input", input.cast(f32)},
                            {"cos", Tensor::of(cosines, {length, pairs})},
                            {"sin", Tensor::of(sines, {length, pairs})},
                            {"positions", Tensor::of(positions)}};
  for (const bool interleaved : {false, true}) {
    Doubles turned = input.to_vector<double>();
    for (std::int64_t i = 0; i < heads * tokens * pairs; ++i) {
      const std::int64_t row = i / pairs, pair = i % pairs;
      double& a = turned[row * width + (interleaved ? 2 * pair : pair)];
      double& b = turned[row * width + (interleaved ? 2 * pair + 1 : pair + pairs)];
      const auto z =
          std::complex(a, b) * std::polar(1.0, static_cast<double>(positions[row % tokens] * pairs + pair));
      a = z.real();
      b = z.imag();
    }
    test::in_each_place([&](const test::Place& place) {
      TensorMap given = inputs;
      const TensorMap results = place.run(op("rope"), to_inputs(given), {{"interleaved", interleaved}});
      check_close(results, {{"out", Tensor::of(turned, input.shape())}});
      given.set("grad_out", results["out"]);
      check_close(place.run(op("rope_backward"), to_inputs(given), {{"interleaved", interleaved}}),
                  {{"grad_input", input}});
      given = inputs;
      given.set("positions", Tensor::of<std::int32_t>({interleaved ? -1 : 5}));
      CHECK_EQ(test::error_of([&] { place.run(op("rope"), to_inputs(given)); }).code, ErrorCode::assertion);
    });
  }
}

TEST_CASE("a mistake names both sides") {
  const auto message = [](const std::string& name, const char* type) {
    OpInputs inputs = {{"q", TensorSpec::parse("f32[2,6,5,8]")},
                       {"k", TensorSpec::parse("f32[2,3,7,8]")},
                       {"v", TensorSpec::parse("f32[2,3,7,4]")}};
    inputs.insert_or_assign(name, TensorSpec::parse(type));
    return test::error_of([&] { const OpProgram built(op("attention"), inputs); }).message;
  };
  CHECK_EQ(message("q", "f32[2,4,5,8]"),
           "attention: `q` is [2, 4, 5, 8] and `k` is [2, 3, 7, 8], but the heads of `k` must divide those "
           "of `q`");
  CHECK_EQ(message("k", "f32[1,3,7,9]"),
           "attention: `k` is [1, 3, 7, 9], but must be [2, 3, 7, 8]: the batch and the last axis of `q`");
  CHECK_EQ(message("v", "f32[2,3,6,4]"),
           "attention: `v` is [2, 3, 6, 4], but must be [2, 3, 7, 4]: all but the last axis of `k`");
  CHECK_EQ(message("v", "f16[2,3,7,4]"), "attention: `v` is f16, but `q` is f32");
  CHECK_EQ(message("v", "f32[2,3,7,2049]"),
           "attention: `v` is [2, 3, 7, 2049], past the limit of 2048 on its last axis");
  CHECK_EQ(message("mask", "bool[7,5]"),
           "attention: `mask` is [7, 5], but must broadcast to [2, 6, 5, 7]: the heads and queries of `q`, "
           "then the keys");
  CHECK_EQ(message("mask", "i32[5,7]"), "attention: `mask` must be bool or f32, but is i32");
  CHECK_EQ(message("key_length", "i32[3]"),
           "attention: `key_length` is [3], but must be [2]: the batch of `q`, or one number");
}

}  // namespace
}  // namespace kiln
