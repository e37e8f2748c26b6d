// The method of backward.cpp. A workgroup's own lines stay in shared memory, and the other side's pass
// through two stages there, so that one is copied while the other is multiplied.

#include <array>
#include <limits>

#include "ops/core/shapes.h"
#include "ops/library/attention/units.h"

namespace kiln::ops::attention {

namespace {

/// Lines as wide as the keys, and as many as wide as the values.
struct LinePair {
  Array like_keys, like_values;
};

LinePair shared_lines(const UnitBlock& at, const std::string& name, const Dims& outer) {
  return {at.k.shared(name, at.p.q.dtype(), UnitBlock::shape_for(outer, at.p.k)),
          at.k.shared(name, at.p.q.dtype(), UnitBlock::shape_for(outer, at.p.v))};
}

using Stage = std::function<void(const Expr& first, const Expr& stage)>;

void pipelined(const UnitBlock& at, const Expr& begin, const Expr& end, const Stage& fetch,
               const Stage& use) {
  Kernel& k = at.k;
  const std::int64_t step = at.tiling.step;
  k.barrier();  // The stages may still be in use.
  fetch(begin, begin / step % 2);
  k.for_("step", begin, end, step, [&](const Expr& first) {
    const Expr stage = k.let("stage", first / step % 2);
    k.barrier();
    fetch(k.let("next", first + step), 1 - stage);
    use(first, stage);
  });
}

void query_gradient(const UnitBlock& at, const Gradients& g) {
  Kernel& k = at.k;
  const Problem& p = at.p;
  const std::int64_t own = at.tiling.own, step = at.tiling.step;
  const LinePair rows = shared_lines(at, "rows", {own}), keys = shared_lines(at, "keys", {2, step});
  at.fill_with_rows(rows.like_keys, p.q);
  at.fill_with_rows(rows.like_values, g.grad_out);
  const Statistics<Array> held = {k.tile("peaks", f32, {own}, lowest(f32)), k.tile("shares", f32, {own}, 0),
                                  k.tile("means", f32, {own}, 0)};
  const std::pair<Expr, Expr> seen = at.seen_keys();
  using Use = std::function<void(const Array& scores, const Array& slopes, const Expr& stage)>;
  const auto each_block = [&](bool knows_means, const Use& use) {
    const Stage fetch = [&](const Expr& first, const Expr& stage) {
      at.fill_with_keys({keys.like_keys, {stage}}, p.k, first, seen.second);
      at.fill_with_keys({keys.like_values, {stage}}, p.v, first, seen.second);
    };
    pipelined(at, seen.first, seen.second, fetch, [&](const Expr& first, const Expr& stage) {
      const Array scores = at.dots("scores", rows.like_keys, {keys.like_keys, {stage}});
      const Array slopes = at.dots("slopes", rows.like_values, {keys.like_values, {stage}});
      at.make_row_scores(scores, first, [&](const Expr& i, const Expr& j, const Expr& derivative) {
        if (knows_means) slopes(i, j) = fma(slopes(i, j) - held.mean(i), derivative, held.mean(i));
      });
      use(scores, slopes, stage);
    });
  };

  const auto measure = [&] {
    each_block(false, [&](const Array& scores, const Array& slopes, const Expr&) {
      const Array keep = at.raise_peaks(held.peak, scores);
      k.parallel_for(own, [&](const Expr& i) {
        held.share(i) *= keep(i);
        held.mean(i) *= keep(i);
      });
      at.each(scores, [&](const Expr& i, const Expr& j) {
        scores(i, j) = p.exponential(scores(i, j) - held.peak(i));
        slopes(i, j) *= scores(i, j);
      });
      k.tile_sum(held.share, scores);
      k.tile_sum(held.mean, slopes);
    });
    k.parallel_for(own, [&](const Expr& i) {
      held.share(i) = normalised(1, held.share(i));
      held.mean(i) *= held.share(i);
    });
  };
  if (const std::optional<Saved>& saved = g.saved) {
    const auto recall = [&, from = *saved] {
      k.parallel_for(own, [&](const Expr& i) {
        const Statistics<Expr> query = from.load(p, at.index(min(at.first + i, at.lines - 1)));
        held.peak(i) = query.peak;
        held.share(i) = query.share;
        held.mean(i) = query.mean;
      });
    };
    k.if_(saved->is_precise(at, at.first, at.last + 1 - at.first), recall, measure);
  } else {
    measure();
  }
  k.parallel_for(own, [&](const Expr& i) {
    k.if_(at.first + i < at.lines, [&] {
      g.statistics.peak.at(at.index(at.first + i)) = held.peak(i);
      g.statistics.share.at(at.index(at.first + i)) = held.share(i);
      g.statistics.mean.at(at.index(at.first + i)) = held.mean(i);
    });
  });

  const Array sums = k.tile("sums", f32, UnitBlock::shape_for({own}, p.k), 0);
  each_block(true, [&](const Array& scores, const Array& slopes, const Expr& stage) {
    const Array terms = k.tile("terms", p.q.dtype(), {own, step}, 0);
    at.each(terms, [&](const Expr& i, const Expr& j) {
      terms(i, j) = cast(terms.type(), weight(p, scores(i, j), {held.peak(i), held.share(i), {}}) *
                                           (slopes(i, j) - held.mean(i)));
    });
    k.tile_product(sums, terms, {keys.like_keys, {stage}});
  });
  at.each_result(sums, p.depth, [&](const Expr& i, const Expr& j) {
    g.grad_q.store(at.index(at.first + i, {j}), sums(i, j) * p.scale);
  });
}

/// Adds what the queries of one head give to the own keys' gradients.
void meet_head(const UnitBlock& at, const Gradients& g, const LinePair& own, const LinePair& sums_of,
               const Expr& head) {
  Kernel& k = at.k;
  const Problem& p = at.p;
  const std::int64_t step = at.tiling.step;
  const LinePair rows = shared_lines(at, "rows", {2, step});
  const Array numbers = k.shared("statistics", f32, {2, 3, step});
  const Expr last = k.let("last_used", min(at.last, at.used - 1));
  const Expr end = k.let("end", min(at.past_seeing(last), p.queries));
  const Stage fetch = [&](const Expr& first, const Expr& stage) {
    const auto index = [&](const Expr& token) { return Dims{at.batch, head, token}; };
    at.fill({rows.like_keys, {stage}}, p.q, first, end, index);
    at.fill({rows.like_values, {stage}}, g.grad_out, first, end, index);
    k.parallel_for(step, [&](const Expr& j) {
      const std::array from = {g.statistics.peak, g.statistics.share, g.statistics.mean};
      for (std::size_t i = 0; i < from.size(); ++i)
        numbers(stage, i, j) = select(first + j < end, from.at(i).at(index(first + j)), 0);
    });
  };
  pipelined(
      at, k.let("begin", at.first_seeing(at.first)), end, fetch, [&](const Expr& first, const Expr& stage) {
        const auto key = [&](const Expr& i) { return min(at.first + i, last); };
        const Array scores = at.dots("scores", own.like_keys, {rows.like_keys, {stage}});
        const Array slopes = at.dots("slopes", own.like_values, {rows.like_values, {stage}});
        at.make_scores(
            scores,
            [&](const Expr& i, const Expr& j) {
              return Dims{at.batch, head, min(first + j, p.queries - 1), key(i)};
            },
            [&](const Expr& i, const Expr& j, const Expr& derivative) {
              slopes(i, j) = fma(slopes(i, j) - numbers(stage, 2, j), derivative, numbers(stage, 2, j));
            });
        k.if_(first < at.first_seeing(last) || at.past_seeing(at.first) < first + step, [&] {
          at.each(scores, [&](const Expr& i, const Expr& j) {
            scores(i, j) =
                select((first + j >= at.first_seeing(key(i))) & (first + j < at.past_seeing(key(i))),
                       k.let("score", scores(i, j)), -std::numeric_limits<double>::infinity());
          });
        });
        const DType half = p.q.dtype();
        const Array weights = k.tile("weights", half, scores.shape(), 0),
                    terms = k.tile("terms", half, scores.shape(), 0);
        at.each(scores, [&](const Expr& i, const Expr& j) {
          const Expr probability =
              k.let("probability", weight(p, scores(i, j), {numbers(stage, 0, j), numbers(stage, 1, j), {}}));
          weights(i, j) = cast(half, probability);
          terms(i, j) = cast(half, probability * (slopes(i, j) - numbers(stage, 2, j)));
        });
        k.tile_product(sums_of.like_values, weights, {rows.like_values, {stage}});
        k.tile_product(sums_of.like_keys, terms, {rows.like_keys, {stage}});
      });
}

void key_gradients(const UnitBlock& at, const Gradients& g) {
  Kernel& k = at.k;
  const Problem& p = at.p;
  const LinePair own = shared_lines(at, "keys", {at.tiling.own});
  const LinePair sums = {k.tile("key_sums", f32, own.like_keys.shape(), 0),
                         k.tile("value_sums", f32, own.like_values.shape(), 0)};
  k.if_(at.first < at.used, [&] {
    at.fill_with_keys(own.like_keys, p.k, at.first, at.used);
    at.fill_with_keys(own.like_values, p.v, at.first, at.used);
    k.for_("member", 0, p.group, [&](const Expr& member) {
      const Expr head = k.let("head", at.key_head * p.group + member);
      k.if_(head < p.heads, [&] { meet_head(at, g, own, sums, head); });
    });
  });
  const auto store = [&](const Array& tile, std::int64_t width, double factor, const Sink& sink) {
    at.each_result(tile, width, [&](const Expr& i, const Expr& j) {
      sink.store({at.batch, at.key_head, at.first + i, j},
                 select(at.first + i < at.used, tile(i, j) * factor, 0));
    });
  };
  store(sums.like_keys, p.depth, p.scale, g.grad_k);
  store(sums.like_values, p.value_depth, 1, g.grad_v);
}

}  // namespace

bool backward_on_units(const OpCall& call, const Problem& p, const Gradients& gradients) {
  constexpr std::int64_t max_registers = 160;
  const auto fits = [&](const UnitTiling& tiling) {
    const std::int64_t statistics = tiling.step * 2 * 3 * 4;
    return (p.depth + p.value_depth + 2 * tiling.step) / 2 <= max_registers &&
           bytes_of_lines(p, tiling.own + 2 * tiling.step) + statistics <= call.target().max_shared_bytes();
  };
  const std::optional<UnitTiling> tiling =
      unit_tiling(call, p, "attention_backward",
                  {{64, 32, 4}, {64, 64, 4}, {128, 32, 8}, {64, 16, 4}, {32, 16, 2}}, fits);
  if (!tiling) return false;
  UnitBlock::add_kernel(call, p, "grad_q", *tiling, p.rows, true,
                        [&](const UnitBlock& at) { query_gradient(at, gradients); });
  UnitBlock::add_kernel(call, p, "grad_k_v", *tiling, p.keys, true,
                        [&](const UnitBlock& at) { key_gradients(at, gradients); });
  return true;
}

}  // namespace kiln::ops::attention
