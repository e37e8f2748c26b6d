// The registry's entries. PyTorch, in f64, gave the fixtures' expected values.

#include <limits>
#include <string>

#include "ops/library/attention/problem.h"
#include "ops/library/library.h"

namespace kiln::ops {

namespace {

constexpr float unused = std::numeric_limits<float>::quiet_NaN();

TensorMap three_tokens() {
  return {{"q", floats({1, 0, 0, 2, -1, 1}, {1, 1, 3, 2})},
          {"k", floats({1, 1, 2, 0, 0, -1}, {1, 1, 3, 2})},
          {"v", floats({1, 2, 3, 4, 5, 7}, {1, 1, 3, 2})}};
}

Fixture causal() {
  return {three_tokens(),
          {{"causal", true}},
          {{"out", floats({1, 2, 1.3911406F, 2.3911406F, 2.4160401F, 3.7000355F}, {1, 1, 3, 2})}}};
}

// Two query heads share a cache with two keys in use. The mask hides both from the second head.
Fixture decoding_step() {
  return {{{"q", floats({1, 2}, {1, 2, 1, 1})},
           {"k", floats({0, 1.0986123F, unused}, {1, 1, 3, 1})},
           {"v", floats({4, 0, 8, 4, unused, unused}, {1, 1, 3, 2})},
           {"mask", Tensor::of<float>({1, 0}, {2, 1, 1}).cast(boolean)},
           {"key_length", Tensor::of<std::int32_t>({2})}},
          {{"causal", true}},
          {{"out", floats({7, 3, 0, 0}, {1, 2, 1, 2})}}};
}

// The same keys, in blocks of one, for the first of two queries. The second is padding.
Fixture paged_step() {
  return {{{"q", floats({1, unused}, {1, 1, 2, 1})},
           {"k", floats({1.0986123F, unused, 0}, {3, 1, 1, 1})},
           {"v", floats({8, 4, unused, unused, 4, 0}, {3, 1, 1, 2})},
           {"key_length", Tensor::of<std::int32_t>({2})},
           {"query_length", Tensor::of<std::int32_t>({1})},
           {"block_table", Tensor::of<std::int32_t>({2, 0, -1}, {1, 3})}},
          {{"causal", true}},
          {{"out", floats({7, 3, 0, 0}, {1, 1, 2, 2})}}};
}

Fixture causal_gradients() {
  TensorMap inputs = three_tokens();
  inputs.set("grad_out", floats({1, -1, 2, 0, 1, 1}, {1, 1, 3, 2}));
  return {inputs,
          {{"causal", true}},
          {{"grad_q", floats({0, 0, 0.44497542F, -0.44497542F, -1.0940584F, -2.4506838F}, {1, 1, 3, 2})},
           {"grad_k", floats({1.2691031F, -2.1590539F, -0.087522324F, 0.97747316F, -1.1815807F, 1.1815807F},
                             {1, 1, 3, 2})},
           {"grad_v", floats({3.1848347F, -0.42402465F, 0.53116988F, 0.14002925F, 0.28399541F, 0.28399541F},
                             {1, 1, 3, 2})}}};
}

void emit_training_backward(OpCall& call) {
  for (const std::string input : {"query_length", "block_table"}) {
    if (call.has(input))
      throw Error(ErrorCode::unsupported, "attention has no gradient when it is given `" + input + "`",
                  "train on dense `k` and `v`, with `key_length` or a `mask`.");
  }
  attention::emit_backward(call);
}

}  // namespace

void add_attention(Registry& registry) {
  const std::vector<AttributeInfo> attributes = {
      {"causal", Attribute::Kind::flag, false,
       "Query i sees only keys 0 to i. With `key_length`, the last query in use is at the last key in use "
       "instead."},
      {"scale",
       Attribute::Kind::number,
       {},
       "What the dot products are multiplied by: 1 / sqrt(d) if absent."},
      {"window",
       Attribute::Kind::integer,
       {},
       "With `causal`, a query sees only this many keys, its own included."},
      {"softcap",
       Attribute::Kind::number,
       {},
       "Each scaled product s becomes softcap * tanh(s / softcap), before the mask."}};
  OpDef forward = {
      .id = "attention",
      .category = "sequences",
      .summary =
          "softmax(q k^T * scale + mask) v, for q [..., heads, queries, d], k [..., key_heads, keys, d] and "
          "v "
          "[..., key_heads, keys, dv]. `key_heads` divides `heads`; d and dv must be numbers. `mask` "
          "broadcasts "
          "to [..., heads, queries, keys], and is added, or is a bool that is true where a query may look. "
          "`key_length`, one integer or one for each sequence, says how much of a KV cache is in use: the "
          "rest "
          "is never read. `query_length` says the same of the queries. A query that is not in use, or sees "
          "no key, gives 0. "
          "With `block_table` [..., n], k and v are paged caches of [blocks, key_heads, block_size, d or "
          "dv], and each sequence's keys are those of its n blocks in turn.",
      .inputs = {{"q"},
                 {"k"},
                 {"v"},
                 {"mask", true},
                 {"key_length", true, i32},
                 {"query_length", true, i32},
                 {"block_table", true, i32}},
      .outputs = {"out", "logsumexp", "unrounded_out"},
      .attributes = attributes,
      .fixtures = {causal(), decoding_step(), paged_step()},
      .backward = "attention_backward",
      .emit = attention::emit_forward};
  forward.attributes.push_back({"return_logsumexp", Attribute::Kind::flag, false,
                                "Also give `logsumexp`, of each query's scores, for `attention_backward`."});
  forward.attributes.push_back(
      {"return_unrounded_out", Attribute::Kind::flag, false,
       "For f16 and bf16, also give `unrounded_out`, in f32, for `attention_backward`."});
  const OpDef backward = {
      .id = "attention_backward",
      .category = "sequences",
      .summary =
          "The gradients of `attention` for q, k and v; the mask gets none. Given both `out` and `logsumexp` "
          "from the forward, it saves a pass over the keys, unless a logsumexp is beyond 32 and so too "
          "coarse. For f16 and bf16 that takes `unrounded_out` in place of `out`. It refuses `query_length` "
          "and `block_table`.",
      .inputs = {{"q"},
                 {"k"},
                 {"v"},
                 {"mask", true},
                 {"key_length", true, i32},
                 {"grad_out"},
                 {"out", true},
                 {"logsumexp", true},
                 {"unrounded_out", true},
                 {"query_length", true, i32},
                 {"block_table", true, i32}},
      .outputs = {"grad_q", "grad_k", "grad_v"},
      .attributes = attributes,
      .fixtures = {causal_gradients()},
      .emit = emit_training_backward};
  registry.add({forward, backward});
}

}  // namespace kiln::ops
