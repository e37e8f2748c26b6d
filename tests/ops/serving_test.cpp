// Paged attention is held to the bits of dense attention, which attention_test.cpp holds to plain loops.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

using Integers = std::vector<std::int32_t>;

Tensor nans(DType type, const Shape& shape) {
  return Tensor::of<float>({NAN}, {}).cast(type).expand(shape).to_host();
}

struct Case {
  const char* name;
  DType type;
  std::int64_t heads, key_heads, queries, block_size, width, depth;
  Integers used, asked;
  Attributes attributes;
};

/// The same keys in shuffled blocks. Those that are not in use are NaN, and have no entry in the table.
TensorMap paged(const Case& c, TensorMap inputs) {
  const std::int64_t batch = std::ssize(c.used), blocks = batch * c.width;
  Integers table(blocks);
  std::iota(table.begin(), table.end(), 0);
  std::shuffle(table.begin(), table.end(), std::mt19937(blocks));
  for (const char* name : {"k", "v"}) {
    const Tensor cache = nans(c.type, {blocks, c.key_heads, c.block_size, c.depth});
    for (std::int64_t i = 0; i < blocks; ++i) {
      const std::int64_t first = i % c.width * c.block_size, sequence = i / c.width;
      const std::int64_t count = std::min(c.used[sequence] - first, c.block_size);
      if (count <= 0) {
        table[i] = -1;
        continue;
      }
      cache.slice(0, table[i], table[i] + 1)
          .slice(2, 0, count)
          .copy_from(inputs[name].slice(0, sequence, sequence + 1).slice(2, first, first + count));
    }
    inputs.set(name, cache);
  }
  inputs.set("block_table", Tensor::of(table, {batch, c.width}));
  return inputs;
}

TEST_CASE("paging changes no bit, and each sequence gets what it would alone") {
  const Attributes causal = {{"causal", true}, {"return_logsumexp", true}};
  const Attributes windowed = {
      {"causal", true}, {"window", 20}, {"softcap", 2.0}, {"return_logsumexp", true}};
  const std::vector<Case> cases = {
      {"decoding, with the keys in parts", f32, 2, 1, 1, 16, 70, 8, {1100, 17, 5}, {1, 1, 0}, causal},
      {"prompts beside decoding", f32, 4, 2, 37, 7, 13, 12, {91, 40, 9, 0}, {37, 1, 9, 0}, windowed},
      {"half types", f16, 2, 1, 40, 32, 3, 16, {96, 33}, {40, 2}, causal},
      {"not causal", f32, 1, 1, 3, 1, 9, 5, {9, 4}, {2, 3}, {{"return_logsumexp", true}}}};
  for (const Case& c : cases) {
    INFO(std::string(c.name));
    const std::int64_t batch = std::ssize(c.used);
    const Shape cache = {batch, c.key_heads, c.width * c.block_size, c.depth};
    const TensorMap dense = {{"q", random_tensor(c.type, {batch, c.heads, c.queries, c.depth}, 1)},
                             {"k", random_tensor(c.type, cache, 2)},
                             {"v", random_tensor(c.type, cache, 3)},
                             {"key_length", Tensor::of(c.used)},
                             {"query_length", Tensor::of(c.asked)}};
    const Shape rows = {batch, c.heads, c.queries};
    const TensorMap alone = {{"out", Tensor(c.type, dense["q"].shape())},
                             {"logsumexp", Tensor::of<float>({-INFINITY}, {}).expand(rows).to_host()}};
    for (std::int64_t i = 0; i < batch; ++i) {
      const auto own = [&](const Tensor& all) { return all.slice(0, i, i + 1); };
      const Tensor padding = own(dense["q"]).slice(2, c.asked[i], c.queries);
      padding.copy_from(nans(c.type, padding.shape()));
      const OpInputs inputs = {{"q", own(dense["q"]).slice(2, 0, c.asked[i])},
                               {"k", own(dense["k"])},
                               {"v", own(dense["v"])},
                               {"key_length", own(dense["key_length"])}};
      for (const auto& [name, tensor] : registry().run("attention", inputs, c.attributes))
        own(alone[name]).slice(2, 0, c.asked[i]).copy_from(tensor);
    }
    in_each_place([&](const Place& place) {
      const TensorMap together = place.run(op("attention"), to_inputs(dense), c.attributes);
      const double within = c.type == f16 ? 4e-3 : 2e-5;
      CHECK_EQ(compare(together, alone, {.rtol = within, .atol = within}).value_or(Difference{}).message, "");
      CHECK_EQ(difference(place.run(op("attention"), to_inputs(paged(c, dense)), c.attributes), together),
               "");
    });
  }
}

OpInputs small_step(const Tensor& table, std::int32_t asked = 1) {
  const Tensor cache = Tensor::of<float>({1, 2, 3, 4, 5, 6}, {3, 1, 2, 1});
  return {{"q", Tensor(f32, {1, 1, 1})},
          {"k", cache},
          {"v", cache},
          {"block_table", table},
          {"key_length", Tensor::of<std::int32_t>({4})},
          {"query_length", Tensor::of<std::int32_t>({asked})}};
}

TEST_CASE("a wrong entry of the table is a fault only if a query sees its keys") {
  in_each_place([](const Place& place) {
    const auto attend = [&](const OpInputs& inputs, int window) {
      return place.run(op("attention"), inputs, {{"causal", true}, {"window", window}})["out"]
          .get(0)
          .to_double();
    };
    const OpInputs inputs = small_step(Tensor::of<std::int64_t>({std::int64_t{1} << 32, 2, -1}));
    CHECK_EQ(attend(inputs, 2), 5.5);
    const Diagnostic fault = error_of([&] { attend(inputs, 3); });
    CHECK((fault.code == ErrorCode::assertion && has(fault.message, "block_table")));
    CHECK(has(error_of([&] { attend(small_step(Tensor::of<std::int32_t>({0, 3})), 3); }).message,
              "block_table"));
    CHECK(has(error_of([&] { attend(small_step(Tensor::of<std::int32_t>({0, 1}), 2), 3); }).message,
              "query_length"));
  });
}

TEST_CASE("what cannot be paged is refused") {
  const auto refusal = [](const std::string& id, const OpInputs& changes) {
    OpInputs inputs = changes;
    inputs.merge(small_step(Tensor::of<std::int32_t>({0, 1})));
    return error_of([&] { registry().run(id, inputs); });
  };
  CHECK(has(refusal("attention", {{"block_table", Tensor(i32, {1, 2})}}).message, "block_table"));
  CHECK(has(refusal("attention", {{"block_table", Tensor(f32, {2})}}).message, "block_table"));
  CHECK(has(refusal("attention", {{"k", Tensor(f32, {1, 6, 1})}}).message, "`k`"));
  const Tensor empty(f32, {0, 1, 2, 1});
  CHECK(has(refusal("attention", {{"k", empty}, {"v", empty}}).message, "empty"));
  CHECK(refusal("attention_backward", {{"grad_out", Tensor(f32, {1, 1, 1})}}).code == ErrorCode::unsupported);
}

TEST_CASE("a GPU loads paged keys as widely as dense ones") {
  const OpInputs inputs = specs_of({{"q", "f16[batch,4,128,64]"},
                                    {"k", "f16[blocks,2,16,64]"},
                                    {"v", "f16[blocks,2,16,64]"},
                                    {"block_table", "i32[batch,width]"},
                                    {"key_length", "i32[batch]"}});
  const OpProgram built(op("attention"), inputs, {{"causal", true}}, {.target = Target::cuda()});
  const std::string ptx = to_ptx(built.program());
  CHECK(has(ptx, "cp.async"));
}

TEST_CASE("the last of many assignments wins") {
  constexpr std::int64_t count = 3000, rows = 4096, columns = 17;
  const Tensor src = random_tensor(i32, {count, columns}, 1);
  for (const std::int64_t distinct : {1, 64, 4096}) {
    const Tensor expected(i32, {rows, columns});
    Integers index(count);
    for (std::int64_t i = 0; i < count; ++i) {
      index[i] = static_cast<std::int32_t>(i % 7 == 3 ? -1 : i * i % distinct * (rows / distinct));
      if (index[i] >= 0) expected.slice(0, index[i], index[i] + 1).copy_from(src.slice(0, i, i + 1));
    }
    const Tensor spread = Tensor::of(index, {count, 1}).expand({count, columns}).to_host();
    in_each_place([&](const Place& place) {
      for (const Tensor& given : {Tensor::of(index), spread}) {
        const OpInputs inputs = {{"input", Tensor(i32, {rows, columns})}, {"index", given}, {"src", src}};
        CHECK(place.run(op("scatter"), inputs, {{"ignore_index", -1}})["out"].to_vector<std::int32_t>() ==
              expected.to_vector<std::int32_t>());
      }
    });
  }
  const OpInputs inputs = {
      {"input", Tensor(f32, {2})}, {"index", Tensor(u32, {1})}, {"src", Tensor(f32, {1})}};
  CHECK(has(error_of([&] { registry().run("scatter", inputs, {{"ignore_index", -1}}); }).message, "u32"));
}

TEST_CASE("a step neither copies its caches nor takes memory for their size") {
  for (const Target& target : {Target::cpu(), Target::cuda()}) {
    for (const bool is_flat : {true, false}) {
      CAPTURE(is_flat);
      Graph graph("step");
      const Value q = graph.input("q", f32, {"batch", 4, 1, 32}),
                  slots = graph.input("slots", i32, {"batch"});
      const std::vector<Dim> flat = {100'000 * 16, 2, 32}, in_blocks = {100'000, 16, 2, 32};
      const auto pages = [&](const std::string& name) {
        const Value cache = graph.input(name + ".cache", f16, is_flat ? flat : in_blocks);
        const Value rows = cast(f16, graph.input(name, f32, {"batch", 2, 32}));
        const Value written = scatter(reshape(cache, flat), slots, rows);
        graph.update(cache, reshape(written, cache.shape()));
        const Value blocked = reshape(written, in_blocks);
        return name == "k" ? cast(f32, transpose(blocked, {0, 2, 1, 3}))
                           : transpose(cast(f32, blocked), {0, 2, 1, 3});
      };
      const Value k = pages("k"), v = pages("v");
      graph.output("out", paged_attention(q, k, v, graph.input("table", i32, {"batch", 8}),
                                          graph.input("used", i32, {"batch"})));
      const Program program = graph.program({.target = target});
      INFO(dump(program, "report"));
      CHECK_FALSE(has(program.to_text(), "kernel copy"));
      CHECK_LT(Device::open("cpu").compile(program).scratch_bytes({{"batch", 3}}), 100'000);
    }
  }
}

}  // namespace
}  // namespace kiln::test
