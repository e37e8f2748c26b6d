// The gated delta rule. Each head has a dk by dv state S, and for each token:
//
//   S *= exp(log_decay)
//   S += k (v - S^T k)^T beta
//   out = S^T q * query_scale
//
// The columns of S are independent, so one invocation owns one, and keeps it in a private array. A token's
// arithmetic does not depend on its position: two calls that pass the state along give the bits of one.

#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/module.h"
#include "ops/library.h"

namespace kiln::ops {

namespace {

/// A column of the state must fit an invocation's private arrays.
constexpr std::uint32_t most_rows = ir::limits::private_bytes / sizeof(float);

/// The operands, with their leading axes merged into one of heads.
struct Operands {
  Expr heads, tokens;
  std::uint32_t dk;
  Expr dv;
  View q, k, v, beta, log_decay, initial;
  Sink out, state;
  double query_scale;
};

struct Tiling {
  std::uint32_t columns;   ///< To a workgroup.
  std::uint32_t chunk;     ///< Tokens whose operands are fetched together. At most `columns`.
  std::uint32_t unrolled;  ///< Rows to a trip of the inner loop. It divides dk.
  bool stages;             ///< Whether q and k go through shared memory.
};

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Operands checked_operands(const OpCall& call) {
  for (const char* name : {"q", "k", "v", "beta"}) call.expect_dtype(name, {f16, bf16, f32});
  for (const char* name : {"log_decay", "initial"}) call.expect_dtype(name, {f32});
  const Dims& query_shape = call.type("q").shape;
  if (query_shape.size() < 2) {
    throw Error(ErrorCode::shape_mismatch,
                "`q` is " + call.type("q").to_string() + ", but needs the axes [..., T, dk]",
                "give `q` an axis of tokens and one of features.");
  }
  call.expect_rank("v", query_shape.size());
  const Dims leading(query_shape.begin(), query_shape.end() - 2);
  const Expr tokens = query_shape[query_shape.size() - 2];
  const auto dk = static_cast<std::uint32_t>(call.fixed_dim("q", -1));
  call.require(
      query_shape.back() <= most_rows,
      "`q` is " + call.type("q").to_string() + ", past the limit of " + std::to_string(most_rows) + " on dk",
      ErrorCode::limit_exceeded, "use more heads, with shorter keys.");
  const Expr dv = call.type("v").shape.back();
  call.expect_shape("k", query_shape, "the shape of `q`");
  call.expect_shape("v", joined(leading, {tokens, dv}), "the heads and tokens of `q`");
  for (const char* name : {"beta", "log_decay"})
    call.expect_shape(name, joined(leading, {tokens}), "the heads and tokens of `q`");
  call.expect_shape("initial", joined(leading, {dk, dv}), "the heads, then the last axes of `q` and `v`");

  const Expr heads = TensorType{f32, leading}.size();
  const auto by_head = [&](const char* name, const Dims& rest) {
    return call.input(name).reshape(joined({heads}, rest));
  };
  return {heads,
          tokens,
          dk,
          dv,
          by_head("q", {tokens, dk}),
          by_head("k", {tokens, dk}),
          by_head("v", {tokens, dv}),
          by_head("beta", {tokens}),
          by_head("log_decay", {tokens}),
          by_head("initial", {dk, dv}),
          call.output("out", call.type("v")).reshape({heads, tokens, dv}),
          call.output("state", call.type("initial")).reshape({heads, dk, dv}),
          call.attributes().number("query_scale")};
}

Tiling choose_tiling(const Operands& op, const Target& target) {
  constexpr std::uint32_t staged_floats = 1024;
  constexpr std::uint32_t rows_in_registers = 128;
  // On the CPU four vectors of columns make eight chains of fused multiply-adds, which fill the pipeline.
  std::uint32_t columns = target.is_cpu() ? 4 * static_cast<std::uint32_t>(target.vector_lanes()) : 64;
  if (const std::optional<Scalar> dv = op.dv.constant()) {
    columns = std::bit_ceil(static_cast<std::uint32_t>(std::clamp<std::int64_t>(dv->to_int(), 8, columns)));
  }
  const std::uint32_t rows = std::max(op.dk, 1U);
  const auto is_ready = [](const View& view) { return view.dtype() == f32 && view.is_dense(); };
  const bool stages = !target.is_cpu() || !is_ready(op.q) || !is_ready(op.k);
  const std::uint32_t gpu_unrolled = rows <= rows_in_registers ? rows : std::gcd(rows, 32U);
  return {columns, stages ? std::clamp(staged_floats / rows, 1U, 8U) : columns,
          target.is_cpu() ? std::gcd(rows, 2U) : gpu_unrolled, stages};
}

using ChunkReader = std::function<Expr(const Expr& j, const Expr& row)>;

/// Reads q or k, as f32, for token `base + j`, or the last token if that is past it. `j` is below `count`,
/// which is at most one more than a chunk. It may be called after the next barrier.
ChunkReader fetch(Kernel& k, const Operands& op, const Tiling& tiling, const View& from, const Expr& base,
                  const Expr& count) {
  ChunkReader direct = [&k, &op, &from, base](const Expr& j, const Expr& row) {
    return cast(f32, from.load({k.group_id.y, min(base + j, op.tokens - 1), row}));
  };
  if (!tiling.stages) return direct;
  const Array staged = k.shared("staged", f32, {tiling.chunk + 1, std::max(op.dk, 1U)});
  k.for_("j", 0, count, [&](const Expr& j) {
    k.for_("i", k.local_index, op.dk, tiling.columns, [&](const Expr& i) { staged(j, i) = direct(j, i); });
  });
  return [staged](const Expr& j, const Expr& row) -> Expr { return staged(j, row); };
}

void emit_recurrence(Kernel& k, const Operands& op, const Tiling& tiling) {
  const Expr head = k.group_id.y;
  const Expr column = k.global_id.x;
  const Expr owned = k.let("owned", column < op.dv);
  const auto each_row = [&](const std::function<void(const Expr&)>& body) {
    k.for_("rows", 0, op.dk, tiling.unrolled, [&](const Expr& first) {
      k.unroll_for("row", 0, tiling.unrolled, [&](const Expr& row) { body(k.let("r", first + row)); });
    });
  };
  // Past the last token there is no decay, which leaves the final state as it is.
  const auto decay_at = [&](const Expr& t) {
    return exp(select(t < op.tokens, op.log_decay.load({head, t}), 0));
  };

  // Between tokens, `s` has been decayed for the next one, and `recalled` is its product with the next key.
  // So each token takes one pass over the column.
  const Array s = k.array("s", f32, {std::max(op.dk, 1U)}, 0);  // An array cannot be empty.
  const Var recalled = k.var("recalled", f32, 0);
  const Expr first_decay = k.let("first_decay", decay_at(k.let("first_token", u32, 0)));
  each_row([&](const Expr& r) {
    s(r) = select(owned, op.initial.load({head, r, column}), 0) * first_decay;
    recalled = fma(s(r), select(op.tokens > 0, cast(f32, op.k.load({head, 0, r})), 0), recalled);
  });

  const Array values = k.shared("values", f32, {tiling.chunk, tiling.columns});
  const Array next_decays = k.shared("next_decays", f32, {tiling.chunk});
  k.for_("base", 0, op.tokens, tiling.chunk, [&](const Expr& base) {
    const Expr count = k.let("count", min(op.tokens - base, tiling.chunk));
    const ChunkReader keys = fetch(k, op, tiling, op.k, base, count + 1);
    const ChunkReader queries = fetch(k, op, tiling, op.q, base, count);
    k.for_("j", 0, count, [&](const Expr& j) {
      values(j, k.local_index) = select(owned, cast(f32, op.v.load({head, base + j, column})), 0);
    });
    k.if_(k.local_index < count, [&] { next_decays(k.local_index) = decay_at(base + k.local_index + 1); });
    k.barrier();

    k.for_("j", 0, count, [&](const Expr& j) {
      const Expr beta = cast(f32, op.beta.load({head, base + j}));
      const Expr correction = k.let("correction", (values(j, k.local_index) - recalled) * beta);
      const Expr next_decay = k.let("next_decay", next_decays(j));
      const Var answer = k.var("answer", f32, 0);
      recalled = 0;
      each_row([&](const Expr& r) {
        const Expr updated = k.let("updated", fma(keys(j, r), correction, s(r)));
        const Expr decayed = k.let("decayed", updated * next_decay);
        answer = fma(updated, queries(j, r), answer);
        recalled = fma(decayed, keys(j + 1, r), recalled);
        s(r) = decayed;
      });
      k.if_(owned, [&] { op.out.store({head, base + j, column}, answer * op.query_scale); });
    });
    k.barrier();
  });

  k.if_(owned, [&] { each_row([&](const Expr& r) { op.state.store({head, r, column}, s(r)); }); });
}

void emit_gated_delta(OpCall& call) {
  const Operands op = checked_operands(call);
  const Tiling tiling = choose_tiling(op, call.target());
  call.builder().kernel(
      "gated_delta", {.workgroup = {tiling.columns}, .groups = {ceil_div(op.dv, tiling.columns), op.heads}},
      [&](Kernel& k) { emit_recurrence(k, op, tiling); });
}

// By hand. Token 0 recalls 1, corrects by (3 - 1) / 2 and leaves [2, 2]. Token 1 halves that, recalls 1,
// corrects by 5 - 1 and leaves [1, 5].
Fixture two_tokens() {
  return {
      {{"q", Tensor::of<float>({1, 1, 2, 1}, {1, 2, 2})},
       {"k", Tensor::of<float>({1, 0, 0, 1}, {1, 2, 2})},
       {"v", Tensor::of<float>({3, 5}, {1, 2, 1})},
       {"beta", Tensor::of<float>({0.5F, 1}, {1, 2})},
       {"log_decay", Tensor::of<float>({0, -0.6931472F}, {1, 2})},
       {"initial", Tensor::of<float>({1, 2}, {1, 2, 1})}},
      {{"query_scale", 0.5}},
      {{"out", Tensor::of<float>({2, 3.5F}, {1, 2, 1})}, {"state", Tensor::of<float>({1, 5}, {1, 2, 1})}}};
}

// A decay of 0 forgets everything, so each token leaves k v^T beta.
Fixture total_decay() {
  const float never = -std::numeric_limits<float>::infinity();
  return {{{"q", Tensor::of<float>({1, 3}, {2, 1})},
           {"k", Tensor::of<float>({2, 1}, {2, 1})},
           {"v", Tensor::of<float>({1, 2, 4, 8}, {2, 2})},
           {"beta", Tensor::of<float>({1, 0.25F})},
           {"log_decay", Tensor::of<float>({never, -200})},
           {"initial", Tensor::of<float>({7, 9}, {1, 2})}},
          {},
          {{"out", Tensor::of<float>({2, 4, 3, 6}, {2, 2})}, {"state", Tensor::of<float>({1, 2}, {1, 2})}}};
}

}  // namespace

void add_gated_delta(Registry& registry) {
  registry.add({.id = "gated_delta",
                .category = "sequences",
                .summary = "Linear attention by the gated delta rule, from an initial state to a final one.",
                .inputs = {{"q"}, {"k"}, {"v"}, {"beta"}, {"log_decay"}, {"initial"}},
                .outputs = {"out", "state"},
                .attributes = {{"query_scale", Attribute::Kind::number, 1.0, "What q is multiplied by."}},
                .fixtures = {two_tokens(), total_decay()},
                .emit = emit_gated_delta});
}

}  // namespace kiln::ops
