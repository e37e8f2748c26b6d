// out = softmax(q k^T * scale + mask) v, a block of scores at a time.
//
// Many queries fill the lanes. A few, as in a decoding step, are limited by reading the keys, which are then
// also cut into parts for several workgroups. Where the number is a name, both are compiled. For
// invariance a part is one step, or all the keys.

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/library/attention/blocks.h"
#include "ops/library/attention/serving.h"
#include "ops/library/attention/units.h"
#include "ops/tiling/product.h"

namespace kiln::ops::attention {

namespace {

/// What each part of the keys gives. The axes are those of the results, with the part after the query.
struct Parts {
  Array sums, peaks, totals;
};

void attend(const Place& at, const Results& results, const std::optional<Parts>& parts) {
  const Problem& p = at.p;
  const QueryBlock queries(at);
  const OnlineSoftmax softmax(at);
  const Sums sums = at.tiles.sums(p.value_depth);
  queries.each_step([&](const Span& step) {
    const Array block = queries.products(queries.fetch(p.k, step));
    at.cap(block, step);
    queries.mask(block, step);
    const Rescaling factors = softmax.absorb(block, step);
    at.tiles.accumulate(sums, block, queries.fetch(p.v, step), factors);
  });

  softmax.finish();
  const std::vector<Var>& totals = softmax.totals;
  at.tiles.store(
      sums, at.own.count,
      [&](std::size_t slot, const Expr& sum) {
        // Keys that are hidden add zeros, which may turn a -0 into 0. This does so always.
        return parts ? sum : normalised(at.launch.is_invariant ? sum + 0 : sum, totals[slot]);
      },
      [&](const Expr& line, const Expr& column, const Expr& value) {
        if (!parts) return results.store(at.k, queries.index(line, {column}), value);
        parts->sums.at(queries.index(line, {at.part, column})) = value;
      });
  if (parts) {
    queries.each_line([&](std::size_t slot, const Expr& line) {
      parts->peaks.at(queries.index(line, {at.part})) = softmax.peaks[slot];
      parts->totals.at(queries.index(line, {at.part})) = totals[slot];
    });
  } else if (results.logsumexp) {
    queries.each_line([&](std::size_t slot, const Expr& line) {
      results.logsumexp->store(queries.index(line), p.logsumexp(softmax.peaks[slot], totals[slot]));
    });
  }
}

/// For invariance: the parts that some rows may see, from the first to past the last. No other is worked out.
std::pair<Expr, Expr> parts_in_use(const KeyHead& at, const Expr& parts, const Expr& first_row,
                                   const Expr& last_row) {
  return {select(parts == 1, 0, at.earliest(first_row) / invariant_step),
          select(parts == 1, 1, min(ceil_div(at.horizon(last_row), invariant_step), parts))};
}

void merge(const OpCall& call, const Problem& p, const Parts& parts, const Results& results) {
  const std::int64_t lanes =
      simd_lanes(call.target()) * (is_invariant(call.target()) && !is_simt(call.target()) ? 4 : 1);
  const Dims& shape = parts.peaks.shape();
  const Grid grid = {{lanes}, {padded(p.value_depth, lanes) / lanes, shape[1] * shape[2], shape[0]}};
  call.builder().kernel("attention_merge", grid, [&](Kernel& k) {
    const Expr batch = k.group_id.z;
    const Expr head = k.let("head", k.group_id.y / shape[2]);
    const Expr token = k.let("token", k.group_id.y % shape[2]);
    const Expr column = k.global_id.x;
    k.if_(head < shape[1] && token < shape[2], [&] {
      const Var peak = k.var("peak", p.type, lowest(p.type));
      const Var total = k.var("total", p.type, 0);
      const Var sum = k.var("sum", p.type, 0);
      const auto sum_of = [&](const Expr& i) {
        return select(column < p.value_depth, parts.sums(batch, head, token, i, column), 0);
      };
      if (is_invariant(call.target())) {
        // Just as one workgroup would join its steps.
        const Expr row = k.let("row", token * p.group);
        const auto [first, end] = parts_in_use(KeyHead(k, p, batch, head / p.group), shape[3], row, row);
        k.for_("part", first, end, [&](const Expr& i) {
          Rescaling factors;
          raise_peak(k, p, peak, k.let("step_peak", parts.peaks(batch, head, token, i)), factors);
          total = factors.joined(0, total, parts.totals(batch, head, token, i));
          sum = factors.joined(0, sum, sum_of(i));
        });
        sum += 0;
      } else {
        k.for_("part", 0, shape[3],
               [&](const Expr& i) { peak = max(peak, parts.peaks(batch, head, token, i)); });
        k.for_("part", 0, shape[3], [&](const Expr& i) {
          const Expr weight = k.let("weight", p.exponential(parts.peaks(batch, head, token, i) - peak));
          total = fma(parts.totals(batch, head, token, i), weight, total);
          sum = fma(sum_of(i), weight, sum);
        });
      }
      k.if_(column < p.value_depth,
            [&] { results.store(k, {batch, head, token, column}, normalised(sum, total)); });
      if (results.logsumexp)
        k.if_(column == 0, [&] { results.logsumexp->store({batch, head, token}, p.logsumexp(peak, total)); });
    });
  });
}

/// How the keys are split: into enough parts to keep the machine busy, if each is then long enough to be
/// worth merging.
struct KeySplit {
  std::int64_t busy;  ///< Workgroups.
  std::int64_t shortest;

  std::string config() const { return fmt::format("workgroups={},min_keys={}", busy, shortest); }
};

std::vector<KeySplit> key_splits(const Target& target) {
  const auto [busy, shortest] = is_simt(target) ? KeySplit{std::int64_t{32} * target.cores(), 64}
                                                : KeySplit{2 * enough_groups(target), 512};
  return {{busy, shortest},         {1, shortest},       {busy / 4, shortest}, {busy, shortest / 2},
          {4 * busy, shortest / 2}, {busy, 4 * shortest}};
}

/// A part for each step, unless the key heads keep the machine busy or the parts' sums would be too large.
Expr invariant_parts(const Target& target, const Problem& p) {
  constexpr std::int64_t max_sums = 1 << 24;
  const std::int64_t busy = std::int64_t{is_simt(target) ? 32 : 4} * target.cores();
  const Expr steps = max(ceil_div(p.keys, invariant_step), 1);
  const Expr room = max_sums / padded(p.value_depth, 1) / max(p.batch * p.heads, 1) / max(p.queries, 1);
  return select(p.batch * p.key_heads < busy && steps <= room, steps, 1);
}

Expr parts_of_keys(const OpCall& call, const Problem& p) {
  if (is_invariant(call.target())) return invariant_parts(call.target(), p);
  const auto [busy, shortest] =
      choose(call, problem_of(call.target(), p, "attention_few"), key_splits(call.target()));
  const Expr wanted = ceil_div(busy, max(p.batch * p.key_heads, 1));
  if (fixed(wanted) == 1) return cast(u32, 1);
  return max(min(p.keys / shortest, wanted), 1);
}

void attend_with_few(const OpCall& call, const Problem& p, const Results& results, const Expr& runs) {
  const std::int64_t lines = fixed(p.rows).value_or(fixed(p.group).value_or(1));
  const Launch launch = {.tiling = row_tiling(call.target(), p.type, std::max(p.depth, p.value_depth), lines),
                         .lines = p.rows,
                         .width = p.value_depth,
                         .parts = settled(call.builder(), "parts", parts_of_keys(call, p)),
                         .runs = runs,
                         .is_invariant = is_invariant(call.target())};
  std::optional<Parts> parts;
  if (fixed(launch.parts) != 1) {
    Builder& b = call.builder();
    const Expr queries = b.let("few_queries", select(runs, p.queries, 0));
    const Dims shape = {p.batch, p.heads, queries, launch.parts};
    parts = {b.scratch("part_sums", p.type, {p.batch, p.heads, queries, launch.parts, p.value_depth}),
             b.scratch("part_peaks", p.type, shape), b.scratch("part_totals", p.type, shape)};
  }
  add_kernel(call, p, "attention_few", launch, [&](const Place& at) {
    if (!parts || !launch.is_invariant) return attend(at, results, parts);
    const auto [first, end] = parts_in_use(at, launch.parts, at.own.first, at.own.first + at.own.count - 1);
    at.k.if_(at.part >= first && at.part < end, [&] { attend(at, results, parts); });
  });
  if (parts) merge(call, p, *parts, results);
}

}  // namespace

void emit_forward(OpCall& call) {
  const Problem p = checked_problem(call);
  Results results = {call.output("out", out_type(call)).reshape(p.by_query(p.value_depth)), {}, {}};
  if (call.attributes().flag("return_unrounded_out") && call.type("q").dtype != p.type) {
    results.unrounded_out =
        call.output("unrounded_out", {p.type, out_type(call).shape}).reshape(p.by_query(p.value_depth));
  }
  if (call.attributes().flag("return_logsumexp"))
    results.logsumexp = call.output("logsumexp", logsumexp_type(call)).reshape({p.batch, p.heads, p.queries});
  results = with_padding(p, results);

  const std::int64_t few = simd_lanes(call.target()) / 2;
  const std::optional<std::int64_t> rows = fixed(p.rows);
  if (rows.value_or(0) <= few) attend_with_few(call, p, results, p.rows <= few);
  if (rows.value_or(few + 1) <= few || forward_on_units(call, p, results, p.rows > few)) return;
  const Launch launch = {.tiling = block_tiling(call, p, "attention", p.rows),
                         .lines = p.rows,
                         .width = p.value_depth,
                         .runs = p.rows > few,
                         .later_is_longer = p.causal,
                         .is_invariant = is_invariant(call.target())};
  add_kernel(call, p, "attention", launch, [&](const Place& at) { attend(at, results, {}); });
}

}  // namespace kiln::ops::attention
