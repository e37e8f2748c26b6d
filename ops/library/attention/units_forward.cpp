// The values are copied while the keys are multiplied, and the next keys while the values are.

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/library/attention/units.h"

namespace kiln::ops::attention {

namespace {

void attend(const UnitBlock& at, const Results& results) {
  Kernel& k = at.k;
  const Problem& p = at.p;
  const DType half = p.q.dtype();
  const std::int64_t own = at.tiling.own, step = at.tiling.step;
  const Array keys = k.shared("keys", half, UnitBlock::shape_for({step}, p.k));
  const Array values = k.shared("values", half, UnitBlock::shape_for({step}, p.v));
  const std::pair<Expr, Expr> seen = at.seen_keys();
  at.fill_with_keys(keys, p.k, seen.first, seen.second);
  const Array queries = k.tile("queries", half, UnitBlock::shape_for({own}, p.q), 0);
  at.fill_with_rows(queries, p.q);

  const Array sums = k.tile("sums", f32, UnitBlock::shape_for({own}, p.v), 0);
  const Array peaks = k.tile("peaks", f32, {own}, lowest(f32));
  const Array totals = k.tile("totals", f32, {own}, 0);
  // The backward subtracts `unrounded_out` from numbers near it, so the weights behind it must add up to 1.
  const Array divisors = results.unrounded_out ? k.tile("rounded_totals", f32, {own}, 0) : totals;
  k.for_("step", seen.first, seen.second, step, [&](const Expr& first_key) {
    k.barrier();
    at.fill_with_keys(values, p.v, first_key, seen.second);
    const Array block = at.dots("block", queries, keys);
    at.make_row_scores(block, first_key);
    const Array keep = at.raise_peaks(peaks, block);
    const auto add_rows = [&](const Array& to) {
      k.parallel_for(own, [&](const Expr& i) { to(i) *= keep(i); });
      k.tile_sum(to, block);
    };
    const Array weights = k.tile("weights", half, {own, step}, 0);
    at.each(block, [&](const Expr& i, const Expr& j) {
      block(i, j) = p.exponential(block(i, j) - peaks(i));
      weights(i, j) = cast(half, block(i, j));
    });
    add_rows(totals);
    if (results.unrounded_out) {
      at.each(block, [&](const Expr& i, const Expr& j) { block(i, j) = cast(f32, weights(i, j)); });
      add_rows(divisors);
    }
    at.each(sums, [&](const Expr& i, const Expr& j) { sums(i, j) *= keep(i); });
    k.barrier();
    at.fill_with_keys(keys, p.k, k.let("next", first_key + step), seen.second);
    k.tile_product(sums, weights, values);
  });

  at.each_result(sums, p.value_depth, [&](const Expr& i, const Expr& j) {
    results.store(k, at.index(at.first + i, {j}), sums(i, j) * normalised(1, divisors(i)));
  });
  if (!results.logsumexp) return;
  k.parallel_for(own, [&](const Expr& i) {
    k.if_(at.first + i < at.lines,
          [&] { results.logsumexp->store(at.index(at.first + i), p.logsumexp(peaks(i), totals(i))); });
  });
}

}  // namespace

bool forward_on_units(const OpCall& call, const Problem& p, const Results& results, const Expr& runs) {
  const Target& target = call.target();
  constexpr std::int64_t max_registers = 176;
  const auto fits = [&](const UnitTiling& tiling) {
    const std::int64_t registers =
        tiling.own / tiling.warps * (p.depth / 2 + p.value_depth + tiling.step) / 32;
    return registers <= max_registers && bytes_of_lines(p, tiling.step) <= target.max_shared_bytes();
  };
  std::vector<UnitTiling> tilings = {{64, 64, 4}, {128, 64, 4}, {128, 64, 8},
                                     {64, 32, 4}, {32, 64, 2},  {64, 16, 4}};
  const std::int64_t heads = fixed(p.batch).value_or(1) * fixed(p.key_heads).value_or(1);
  if (target.has(Target::Feature::warpgroups)) {
    // They gain more by a longer step than by a taller block.
    tilings.insert(assumed(target, p.keys) > 64 ? tilings.begin() : tilings.end(),
                   {{64, 128, 4}, {128, 128, 8}});
  } else if (heads * (assumed(target, p.rows) / 128) >= std::int64_t{2} * target.cores()) {
    // Taller blocks read each key half as often, if there are enough of them to fill the card.
    std::rotate(tilings.begin(), tilings.begin() + 1, tilings.begin() + 3);
  }
  const std::optional<UnitTiling> tiling = unit_tiling(call, p, "attention", tilings, fits);
  if (tiling)
    UnitBlock::add_kernel(call, p, "attention", *tiling, p.rows, runs,
                          [&](const UnitBlock& at) { attend(at, results); });
  return tiling.has_value();
}

}  // namespace kiln::ops::attention
