// With P the softmax's weights, and `mean` a query's mean of dP under them:
//
//   dP = grad_out v^T        grad_v = P^T grad_out
//   dS = P (dP - mean)       grad_q = dS k * scale        grad_k = dS^T q * scale
//
// A soft cap multiplies dS by its derivative, which is done by moving dP towards `mean`.
//
// One kernel owns queries and one owns keys, and each computes P and dS again, a block at a time. So every
// sum has one owner, and all that passes between the kernels is three numbers for each query.

#include <algorithm>
#include <limits>

#include "ops/core/shapes.h"
#include "ops/library/attention/blocks.h"
#include "ops/library/attention/units.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops::attention {

namespace {

Statistics<Expr> load(Kernel& k, const Statistics<Array>& from, const Dims& at) {
  return {k.let("peak", from.peak.at(at)), k.let("share", from.share.at(at)),
          k.let("mean", from.mean.at(at))};
}

/// A query's mean of dP is also the dot product of its `out` and `grad_out`. It is taken from numbers that
/// may be close to it, so an `out` that was rounded to 16 bits is of no use.
std::optional<Saved> saved_results(const OpCall& call, const Problem& p, const View& grad_out) {
  const std::string out = call.has("unrounded_out") ? "unrounded_out" : "out";
  if (!call.has(out) || !call.has("logsumexp") || call.type(out).dtype != p.type) return {};
  const Dims shape = {p.batch, p.heads, p.queries};
  const Array means = call.builder().scratch("saved_means", p.type, shape);
  const ElementwiseLoop products = {grad_out.shape(),
                                    {call.input(out).reshape(grad_out.shape()), grad_out},
                                    {},
                                    [](const std::vector<Expr>& x) { return std::vector{x[0] * x[1]}; }};
  sum(call, products, p.by_query(1), Sink(means).reshape({product(shape)}));
  return Saved{call.input("logsumexp").reshape(shape), means};
}

/// Unless the saved results give the statistics, a first pass over the keys finds them. They go to `found`.
void query_gradient(const Place& at, const View& grad_out, const std::optional<Saved>& saved,
                    const Statistics<Array>& found, const Sink& grad_q) {
  Kernel& k = at.k;
  const Problem& p = at.p;
  const QueryBlock queries(at);
  const Lines gradients = queries.hold(grad_out);
  const Sums sums = at.tiles.sums(p.depth);
  // To spare registers, the softmax's totals become the shares.
  const OnlineSoftmax softmax(at);
  const std::vector<Var> means = at.variables("mean", 0);
  const Statistics<const std::vector<Var>&> own = {softmax.peaks, softmax.totals, means};
  using Use = std::function<void(const Span&, const Lines& keys, const Array& scores, const Array& slopes)>;
  const auto each_block = [&](const Expr& knows_means, const Use& use) {
    queries.each_step([&](const Span& step) {
      const Lines keys = queries.fetch(p.k, step);
      const Array scores = queries.products(keys);
      const Array slopes = at.tiles.dots(gradients, queries.fetch(p.v, step), 1);
      at.cap(scores, step, [&](const Cell& cell, const Expr& derivative) {
        const Expr slope = k.let("slope", slopes.at(cell.at));
        slopes.at(cell.at) =
            select(knows_means, fma(slope - means[cell.slot], derivative, means[cell.slot]), slope);
      });
      queries.mask(scores, step);
      use(step, keys, scores, slopes);
    });
  };
  const Use add_gradient = [&](const Span& step, const Lines& keys, const Array& scores,
                               const Array& slopes) {
    at.tiles.each(step.count, [&](const Cell& cell) {
      const Statistics<Expr> query = {own.peak[cell.slot], own.share[cell.slot], own.mean[cell.slot]};
      scores.at(cell.at) = weight(p, scores.at(cell.at), query) * (slopes.at(cell.at) - query.mean);
    });
    at.tiles.accumulate(sums, scores, keys, {});
  };

  const auto measure = [&](const Span& step, const Array& scores, const Array& slopes) {
    const std::vector<Expr> keep = softmax.absorb(scores, step).keep;
    const std::vector<Var> added = at.variables("added", 0);
    at.tiles.each(step.count, [&](const Cell& cell) {
      added[cell.slot] = fma(scores.at(cell.at), slopes.at(cell.at), added[cell.slot]);
    });
    for (std::size_t slot = 0; slot < keep.size(); ++slot)
      own.mean[slot] = fma(own.mean[slot], keep[slot], added[slot]);
  };
  const auto conclude = [&] {
    softmax.finish();
    at.combine(Combine::total, means);
    for (std::size_t slot = 0; slot < means.size(); ++slot) {
      own.share[slot] = select(softmax.totals[slot] == 0, 0, 1 / softmax.totals[slot]);
      own.mean[slot] *= own.share[slot];
    }
  };

  const Expr known = saved ? k.let("known", saved->is_precise(at, at.own.first, at.own.count)) : Expr(false);
  if (saved) {
    k.if_(known, [&] {
      const std::vector<Expr> lines = at.slots();
      for (std::size_t slot = 0; slot < lines.size(); ++slot) {
        const Statistics<Expr> query = saved->load(p, queries.index(lines[slot]));
        own.peak[slot] = query.peak;
        own.share[slot] = query.share;
        own.mean[slot] = query.mean;
      }
    });
  }
  // A loop, so that the products are compiled once.
  k.for_("pass", cast(u32, known), 2, [&](const Expr& pass) {
    each_block(pass != 0, [&](const Span& step, const Lines& keys, const Array& scores, const Array& slopes) {
      k.if_(
          pass == 0, [&] { measure(step, scores, slopes); },
          [&] { add_gradient(step, keys, scores, slopes); });
    });
    k.if_(pass == 0, conclude);
  });
  queries.each_line([&](std::size_t slot, const Expr& line) {
    found.peak.at(queries.index(line)) = own.peak[slot];
    found.share.at(queries.index(line)) = own.share[slot];
    found.mean.at(queries.index(line)) = own.mean[slot];
  });
  at.tiles.store(
      sums, at.own.count, [&](std::size_t, const Expr& sum) { return sum * p.scale; },
      [&](const Expr& line, const Expr& column, const Expr& value) {
        grad_q.store(queries.index(line, {column}), value);
      });
}

void key_gradients(const Place& at, const View& grad_out, const Statistics<Array>& statistics,
                   const Sink& grad_k, const Sink& grad_v) {
  Kernel& k = at.k;
  const Problem& p = at.p;
  const Tiles& tiles = at.tiles;
  const Sums key_sums = tiles.sums(p.depth);
  const Sums value_sums = tiles.sums(p.value_depth);
  k.if_(at.own.first < at.used, [&] {
    const Span own = {at.own.first, k.let("used_lines", min(at.own.count, at.used - at.own.first))};
    const Lines keys = tiles.hold(at.lines(p.k, at.key_head, own));
    const Lines values = tiles.hold(at.lines(p.v, at.key_head, own));
    std::vector<Expr> own_keys = tiles.slots();
    for (Expr& key : own_keys) key = k.let("key", own.first + min(key, own.count - 1));

    const auto meet = [&](const Expr& head, const Span& step) {
      const auto token = [&](const Cell& cell) { return step.first + min(cell.other, step.count - 1); };
      const Lines queries = tiles.fetch(at.lines(p.q, head, step));
      const Array scores = tiles.dots(keys, queries, p.early_scale());
      const Lines gradients = tiles.fetch(at.lines(grad_out, head, step));
      const Array slopes = tiles.dots(values, gradients, 1);
      at.cap(scores, step, [&](const Cell& cell, const Expr& derivative) {
        const Expr mean = k.let("mean", statistics.mean(at.batch, head, token(cell)));
        slopes.at(cell.at) = fma(slopes.at(cell.at) - mean, derivative, mean);
      });
      if (p.bias) {
        tiles.each(step.count, [&](const Cell& cell) {
          scores.at(cell.at) += p.bias->load({at.batch, head, token(cell), own_keys[cell.slot]});
        });
      }
      const Expr is_cut =
          step.first < at.first_seeing(own.first + (own.count - 1)) || step.count < at.launch.tiling.step;
      k.if_(p.window ? is_cut || at.past_seeing(own.first) < step.first + step.count : is_cut, [&] {
        at.hide(scores, step, [&](const Cell& cell) {
          const Expr is_later = token(cell) >= at.first_seeing(own_keys[cell.slot]);
          return p.window ? is_later & (token(cell) < at.past_seeing(own_keys[cell.slot])) : is_later;
        });
      });
      tiles.each(step.count, [&](const Cell& cell) {
        const Statistics<Expr> query = load(k, statistics, {at.batch, head, token(cell)});
        const Expr probability = k.let("probability", weight(p, scores.at(cell.at), query));
        scores.at(cell.at) = probability;
        slopes.at(cell.at) = probability * (slopes.at(cell.at) - query.mean);
      });
      tiles.accumulate(value_sums, scores, gradients, {});
      tiles.accumulate(key_sums, slopes, queries, {});
    };
    k.for_("member", 0, p.group, [&](const Expr& member) {
      const Expr head = k.let("head", at.key_head * p.group + member);
      k.if_(head < p.heads, [&] {
        at.each_step(k.let("from", at.first_seeing(own.first)), at.past_seeing(own.first + (own.count - 1)),
                     p.queries, [&](const Span& step) { meet(head, step); });
      });
    });
  });
  const auto store = [&](const Sums& sums, double factor, const Sink& sink) {
    tiles.store(
        sums, at.own.count,
        [&](std::size_t slot, const Expr& sum) {
          return select(at.own.first + tiles.slots()[slot] < at.used, sum * factor, 0);
        },
        [&](const Expr& line, const Expr& column, const Expr& value) {
          sink.store({at.batch, at.key_head, at.own.first + line, column}, value);
        });
  };
  store(key_sums, p.scale, grad_k);
  store(value_sums, 1, grad_v);
}

void expect_like(const OpCall& call, const std::string& input, const TensorType& type,
                 const std::string& result) {
  if (!call.has(input)) return;
  call.expect_dtype(input, {type.dtype});
  call.expect_shape(input, type.shape, "the shape of attention's `" + result + "`");
}

}  // namespace

Expr Saved::is_precise(const KeyHead& at, const Expr& first, const Expr& count) const {
  constexpr double largest = 32;
  const Var precise = at.k.var("precise", boolean, true);
  at.k.for_("line", 0, count, [&](const Expr& line) {
    const Expr value = at.k.let("logsumexp", logsumexp.load(at.index(first + line)));
    precise = precise & ((abs(value) <= largest) | (value == -std::numeric_limits<double>::infinity()));
  });
  return precise;
}

Statistics<Expr> Saved::load(const Problem& p, const Dims& query) const {
  return {max(logsumexp.load(query) * (1 / p.late_scale), lowest(p.type)), 1, mean.load(query)};
}

void emit_backward(OpCall& call) {
  const Problem p = checked_problem(call);
  expect_like(call, "grad_out", out_type(call), "out");
  expect_like(call, "out", out_type(call), "out");
  expect_like(call, "unrounded_out", {p.type, out_type(call).shape}, "unrounded_out");
  expect_like(call, "logsumexp", logsumexp_type(call), "logsumexp");
  const View grad_out = call.input("grad_out").reshape(p.by_query(p.value_depth));
  const Sink grad_q = call.output("grad_q", call.type("q")).reshape(p.q.shape());
  const Sink grad_k = call.output("grad_k", call.type("k")).reshape(p.k.shape());
  const Sink grad_v = call.output("grad_v", call.type("v")).reshape(p.v.shape());

  const auto scratch = [&](const char* name) {
    return call.builder().scratch(name, p.type, {p.batch, p.heads, p.queries});
  };
  const Statistics<Array> statistics = {scratch("peaks"), scratch("shares"), scratch("means")};
  const std::optional<Saved> saved = saved_results(call, p, grad_out);
  if (backward_on_units(call, p, {grad_out, saved, statistics, grad_q, grad_k, grad_v})) return;

  const Launch by_query = {.tiling = block_tiling(call, p, "attention_grad_q", p.rows),
                           .lines = p.rows,
                           .width = p.depth,
                           .later_is_longer = p.causal};
  add_kernel(call, p, "grad_q", by_query,
             [&](const Place& at) { query_gradient(at, grad_out, saved, statistics, grad_q); });
  const Launch by_key = {.tiling = block_tiling(call, p, "attention_grad_k_v", p.keys),
                         .lines = p.keys,
                         .width = std::max(p.depth, p.value_depth)};
  add_kernel(call, p, "grad_k_v", by_key,
             [&](const Place& at) { key_gradients(at, grad_out, statistics, grad_k, grad_v); });
}

}  // namespace kiln::ops::attention
