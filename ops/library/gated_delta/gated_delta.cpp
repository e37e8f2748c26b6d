// The gated delta rule. Each head has a dk by dv state S, and for each token:
//
//   S *= exp(log_decay)
//   S += k (v - S^T k)^T beta
//   out = S^T q * query_scale
//
// The columns of S are independent, so on the CPU one invocation owns one, in a private array. A token's
// arithmetic does not depend on its position: two calls that pass the state along give the bits of one. For
// invariance a GPU runs the same kernel.

#include "ops/library/gated_delta/gated_delta.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/core/module.h"
#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/library.h"

namespace kiln::ops::delta {

namespace {

/// A column of the state must fit an invocation's private arrays.
constexpr std::uint32_t max_rows = ir::limits::private_bytes / sizeof(float);

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace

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
      query_shape.back() <= max_rows,
      "`q` is " + call.type("q").to_string() + ", past the limit of " + std::to_string(max_rows) + " on dk",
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
          call.attributes().number("query_scale")};
}

std::string Operands::problem(const OpCall& call) const {
  return describe(call, "recurrence", v.dtype(), {heads, tokens, dk, dv});
}

ColumnTiling::ColumnTiling(const Operands& op, const Target& target, std::uint32_t sharing)
    : rows(op.dk), parts(sharing), slots((rows + parts - 1) / parts) {
  const std::optional<std::int64_t> dv = fixed(op.dv);
  if (is_simt(target)) {
    constexpr std::uint32_t in_registers = 128;
    columns = std::max(64 / parts, 8U);
    if (slots <= in_registers) unrolled = in_registers;
    return;
  }
  // Two vectors share the loads of q and k, unless one of them would be mostly idle. Enough independent
  // sums then hide the latency of a fused multiply-add.
  const auto lanes = static_cast<std::uint32_t>(target.vector_lanes());
  const std::int64_t vectors = ceil_div(dv.value_or(0), lanes);
  columns = vectors % 2 == 1 && vectors < 7 ? lanes : 2 * lanes;
  chains = columns == lanes && !is_invariant(target) ? 2 : 1;
}

void ColumnTiling::each_row(Kernel& k, const Kernel::LoopBody& visit) const {
  const std::uint32_t whole = rows / parts;
  const std::uint32_t looped = whole > unrolled ? whole / unrolled * unrolled : 0;
  if (looped > 0) {
    k.for_("slots", 0, looped, unrolled, [&](const Expr& first) {
      for (std::uint32_t slot = 0; slot < unrolled; ++slot) visit(first + slot);
    });
  }
  for (std::uint32_t slot = looped; slot < whole; ++slot) visit(cast(u32, slot));
  if (whole < slots) k.if_(row_of(k, whole) < rows, [&] { visit(cast(u32, whole)); });
}

Dims ColumnTiling::sum_rows(Kernel& k, std::size_t count,
                            const std::function<std::vector<Product>(const Expr&)>& terms) const {
  // Variables, since the column may fill all the room that there is for private arrays.
  std::vector<Var> variables;
  while (variables.size() < count * chains) variables.push_back(k.var("sum", f32, 0));
  const auto sums = [&](std::size_t i, std::uint32_t chain) -> const Var& {
    return variables[i * chains + chain];
  };
  std::uint32_t turn = 0;
  each_row(k, [&](const Expr& row) {
    const std::vector<Product> products = terms(row);
    const std::uint32_t chain = turn++ % chains;
    for (std::size_t i = 0; i < count; ++i)
      sums(i, chain) = fma(products[i].first, products[i].second, sums(i, chain));
  });
  Dims totals(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (std::uint32_t half = chains / 2; half > 0; half /= 2) {
      for (std::uint32_t chain = 0; chain < half; ++chain) sums(i, chain) += sums(i, chain + half);
    }
    totals[i] = k.let("total", sums(i, 0));
    if (parts > 1) totals[i] = k.let("total", workgroup_sum(totals[i], parts));
  }
  return totals;
}

namespace {

struct Tiling : ColumnTiling {
  Tiling(const Operands& op, const ColumnTiling& base) : ColumnTiling(base) {
    constexpr std::uint32_t staged_floats = 1024;
    const auto is_ready = [](const View& view) { return view.dtype() == f32 && view.is_dense(); };
    stages = !is_ready(op.q) || !is_ready(op.k);
    chunk = std::min(columns, stages ? std::clamp(staged_floats / std::max(rows, 1U), 1U, 8U) : columns);
  }

  std::string config() const { return fmt::format("lanes={},chains={}", columns, chains); }

  bool stages;          ///< Whether q and k go through shared memory.
  std::uint32_t chunk;  ///< Tokens whose operands are fetched together.
};

std::vector<Tiling> candidates(const Operands& op, const Target& target) {
  ColumnTiling each(op, target);
  std::vector<Tiling> all = {{op, each}};
  if (is_simt(target)) {
    // This keeps within any GPU's shared memory.
    all[0].stages = false;
    all[0].chunk = 16;
    return all;
  }
  const std::uint32_t max_chains = is_invariant(target) ? 1 : 2;
  for (const int vectors : {1, 2, 4}) {
    each.columns = static_cast<std::uint32_t>(vectors * target.vector_lanes());
    for (each.chains = 1; each.chains <= max_chains; ++each.chains) all.emplace_back(op, each);
  }
  return all;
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

void emit_recurrence(Kernel& k, const Operands& op, const Tiling& tiling, const Sink& out,
                     const Sink& state) {
  using Products = std::vector<ColumnTiling::Product>;
  const Expr head = k.group_id.y;
  const Expr column = k.global_id.x;
  const Expr owned = k.let("owned", column < op.dv);
  // Past the last token there is no decay, which leaves the final state as it is.
  const auto decay_at = [&](const Expr& t) {
    return exp(select(t < op.tokens, op.log_decay.load({head, t}), 0));
  };

  // Between tokens, `s` has been decayed for the next one, and `recalled` is its product with the next key.
  // So each token takes one pass over the column.
  const Array s = k.array("s", f32, {std::max(op.dk, 1U)}, 0);  // An array cannot be empty.
  const Var recalled = k.var("recalled", f32, 0);
  const Expr first_decay = k.let("first_decay", decay_at(k.let("first_token", u32, 0)));
  recalled = tiling.sum_rows(k, 1, [&](const Expr& r) -> Products {
    s(r) = select(owned, op.initial.load({head, r, column}), 0) * first_decay;
    return {{s(r), select(op.tokens > 0, cast(f32, op.k.load({head, 0, r})), 0)}};
  })[0];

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
      const Dims sums = tiling.sum_rows(k, 2, [&](const Expr& r) -> Products {
        const Expr updated = k.let("updated", fma(keys(j, r), correction, s(r)));
        const Expr decayed = k.let("decayed", updated * next_decay);
        s(r) = decayed;
        return {{updated, queries(j, r)}, {decayed, keys(j + 1, r)}};
      });
      recalled = sums[1];
      k.if_(owned, [&] { out.store({head, base + j, column}, sums[0] * op.query_scale); });
    });
    k.barrier();
  });

  k.if_(owned, [&] { tiling.each_row(k, [&](const Expr& r) { state.store({head, r, column}, s(r)); }); });
}

void emit_gated_delta(OpCall& call) {
  const Operands op = checked_operands(call);
  const Sink out = call.output("out", call.type("v")).reshape(op.v.shape());
  const Sink state = call.output("state", call.type("initial")).reshape(op.initial.shape());
  if (is_simt(call.target()) && !is_invariant(call.target())) return emit_for_gpu(call, op, out, state);
  const Tiling tiling = choose(call, op.problem(call), candidates(op, call.target()));
  call.builder().kernel(
      "gated_delta", {.workgroup = {tiling.columns}, .groups = {ceil_div(op.dv, tiling.columns), op.heads}},
      [&](Kernel& k) { emit_recurrence(k, op, tiling, out, state); });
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

// From PyTorch's autograd.
Fixture two_tokens_back() {
  Fixture fixture = two_tokens();
  fixture.inputs.set("grad_out", floats({1, 2}, {1, 2, 1}));
  fixture.inputs.set("grad_state", floats({1, -1}, {1, 2, 1}));
  fixture.expected = {
      {"grad_q", floats({1, 1, 1, 5}, {1, 2, 2})}, {"grad_k", floats({1, -1.5F, 12, 0}, {1, 2, 2})},
      {"grad_v", floats({1, 0}, {1, 2, 1})},       {"grad_beta", floats({4, 0}, {1, 2})},
      {"grad_log_decay", floats({2, 3}, {1, 2})},  {"grad_initial", floats({1, 0.5F}, {1, 2, 1})}};
  return fixture;
}

std::vector<OpDef> family() {
  const std::vector<InputInfo> inputs = {{"q"}, {"k"}, {"v"}, {"beta"}, {"log_decay"}, {"initial"}};
  const AttributeInfo query_scale = {"query_scale", Attribute::Kind::number, 1.0, "What q is multiplied by."};
  const OpDef forward = {
      .id = "gated_delta",
      .category = "sequences",
      .summary = "Linear attention by the gated delta rule, from an initial state to a final one.",
      .inputs = inputs,
      .outputs = {"out", "state"},
      .attributes = {query_scale},
      .fixtures = {two_tokens(), total_decay()},
      .backward = "gated_delta_backward",
      .emit = emit_gated_delta};
  OpDef backward = {
      .id = "gated_delta_backward",
      .category = "sequences",
      .summary = "The gradients of `gated_delta` for all its inputs. `grad_state` is 0 if absent.",
      .inputs = inputs,
      .outputs = {"grad_q", "grad_k", "grad_v", "grad_beta", "grad_log_decay", "grad_initial"},
      .attributes = {query_scale},
      .fixtures = {two_tokens_back()},
      .emit = emit_backward};
  backward.inputs.insert(backward.inputs.end(), {{"grad_out"}, {"grad_state", true}});
  return {forward, backward};
}

}  // namespace

}  // namespace kiln::ops::delta

namespace kiln::ops {

void add_gated_delta(Registry& registry) { registry.add(delta::family()); }

}  // namespace kiln::ops
