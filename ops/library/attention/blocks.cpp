#include "ops/library/attention/blocks.h"

#include <algorithm>
#include <limits>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/core/view_access.h"

namespace kiln::ops::attention {

std::vector<Expr> Place::slots() const {
  std::vector<Expr> result = tiles.slots();
  for (Expr& line : result) line = k.let("line", min(line, own.count - 1));
  return result;
}

Lines Place::lines(const View& view, const Expr& head, const Span& rows) const {
  const auto load = [this, view, head, rows](const Expr& line, const Expr& column) {
    return cast(p.type, view.load({batch, head, rows.first + line, column}));
  };
  return {rows.count, fixed(view.shape().back()).value_or(0), load,
          detail::ViewAccess::runs_along(view) && view.dtype() == p.type};
}

void Place::each_step(const Expr& from, const Expr& to, const Expr& rows,
                      const std::function<void(const Span&)>& visit) const {
  const std::int64_t step = launch.tiling.step;
  k.for_("step", from, to, step, [&](const Expr& first) {
    visit({first, k.let("count", min(min(to - first, step), rows - first))});
  });
}

void Place::hide(const Array& block, const Span& step,
                 const std::function<Expr(const Cell&)>& visible) const {
  tiles.each(step.count, [&](const Cell& cell) {
    const Expr score = k.let("score", block.at(cell.at));
    block.at(cell.at) =
        select((cell.other < step.count) & visible(cell), score, -std::numeric_limits<double>::infinity());
  });
}

void Place::cap(const Array& block, const Span& step,
                const std::function<void(const Cell&, const Expr&)>& chain) const {
  if (!p.softcap) return;
  tiles.each(step.count, [&, limit = *p.softcap](const Cell& cell) {
    const Expr capped = k.let("capped", tanh(block.at(cell.at)));
    block.at(cell.at) = capped * limit;
    if (chain) chain(cell, fma(-capped, capped, 1));
  });
}

std::vector<Var> Place::variables(const std::string& name, double initial) const {
  std::vector<Var> result;
  while (result.size() < tiles.slots().size()) result.push_back(k.var(name, p.type, initial));
  return result;
}

void Place::combine(Combine how, const std::vector<Var>& parts) const {
  std::vector<Expr> values(parts.size());
  for (std::size_t slot = 0; slot < parts.size(); ++slot) values[slot] = k.let("part", parts[slot]);
  values = tiles.combine(how, values);
  for (std::size_t slot = 0; slot < parts.size(); ++slot) parts[slot] = values[slot];
}

void add_kernel(const OpCall& call, const Problem& p, const std::string& name, const Launch& launch,
                const std::function<void(const Place&)>& body) {
  const Tiling& tiling = launch.tiling;
  const std::int64_t slices = padded(launch.width, tiling.slice) / tiling.slice;
  const Expr blocks = ceil_div(launch.lines, tiling.own);
  // A GPU should start the longest jobs first. A CPU gains more from reading memory in order.
  const bool last_first = launch.later_is_longer && is_simt(call.target());
  const Grid grid = {tiling.workgroup,
                     {select(launch.runs, blocks * slices, 0), p.key_heads * launch.parts, p.batch}};
  call.builder().kernel(name, grid, [&](Kernel& k) {
    const Expr number = k.group_id.x / slices;
    const Expr first = k.let("first_line", (last_first ? blocks - 1 - number : number) * tiling.own);
    const Expr slice = k.let("slice", k.group_id.x % slices);
    const Expr key_head = k.let("key_head", k.group_id.y / launch.parts);
    const Expr part = k.let("part", k.group_id.y % launch.parts);
    // This always holds. Saying so proves the accesses below to be in bounds.
    k.if_(first < launch.lines && key_head < p.key_heads && part < launch.parts, [&] {
      const std::unique_ptr<Tiles> tiles = tiling.make(k, slice * tiling.slice);
      const Span own = {first, k.let("lines", min(launch.lines - first, tiling.own))};
      body({KeyHead(k, p, k.group_id.z, key_head), launch, *tiles, part, own, tiles->leads() && slice == 0});
    });
  });
}

std::string Tiling::config() const {
  return fmt::format("block={}x{},slice={},unroll={}", own, step, slice, unrolled);
}

std::string problem_of(const Target& target, const Problem& p, const std::string& kernel) {
  return fmt::format("{} q={} k={} causal={:d}", kernel, describe(target, p.type, p.by_query(p.depth)),
                     describe(target, p.type, {p.batch, p.key_heads, p.keys, p.value_depth}), p.causal);
}

Tiling block_tiling(const OpCall& call, const Problem& p, const std::string& kernel, const Expr& lines) {
  const Target& target = call.target();
  const std::int64_t widest = std::max(p.depth, p.value_depth);
  return choose(call, problem_of(target, p, kernel),
                is_simt(target) ? shared_tilings(target, p.type, widest)
                                : lane_tilings(target, p.type, widest, assumed(target, lines)));
}

QueryBlock::QueryBlock(const Place& place) : at_(place), queries_(hold(place.p.q)), horizons_(place.slots()) {
  if (at_.p.window) earliest_ = horizons_;
  for (Expr& line : earliest_) line = at_.k.let("earliest", earliest(line));
  for (Expr& line : horizons_) line = at_.k.let("horizon", horizon(line));
}

Lines QueryBlock::hold(const View& view) const {
  const auto load = [this, view](const Expr& line, const Expr& column) {
    return cast(at_.p.type, view.load(index(line, {column})));
  };
  return at_.tiles.hold({at_.own.count, fixed(view.shape().back()).value_or(0), load});
}

void QueryBlock::each_step(const std::function<void(const Span&)>& visit) const {
  Kernel& k = at_.k;
  const Expr end = k.let("end", at_.end_of_keys(at_.own.first, at_.own.first + (at_.own.count - 1)));
  const Expr begin = at_.p.window ? k.let("begin", earliest(cast(u32, 0))) : cast(u32, 0);
  if (at_.launch.is_invariant) {
    const Expr own = k.let("own", at_.part * invariant_step);
    const Expr last = select(at_.launch.parts == 1, end, min(own + invariant_step, end));
    if (!at_.p.window) return at_.each_step(own, k.let("to", last), at_.p.keys, visit);
    const Expr from = k.let("from", max(begin / invariant_step * invariant_step, own));
    return at_.each_step(from, k.let("to", select(begin < end, last, 0)), at_.p.keys, [&](const Span& step) {
      // Keys that have left the window are never read.
      const Expr skipped = k.let("skipped", min(max(begin, step.first) - step.first, step.count - 1));
      visit({k.let("first", step.first + skipped), k.let("count", step.count - skipped)});
    });
  }
  if (fixed(at_.launch.parts) == 1) return at_.each_step(begin, end, at_.p.keys, visit);
  const std::int64_t step = at_.launch.tiling.step;
  const Expr share = k.let("share", ceil_div(ceil_div(end - begin, step), at_.launch.parts) * step);
  const Expr from = k.let("from", begin + at_.part * share);
  at_.each_step(from, k.let("to", min(from + share, end)), at_.p.keys, visit);
}

Lines QueryBlock::fetch(const View& view, const Span& step) const {
  return at_.tiles.fetch(at_.lines(view, at_.key_head, step));
}

Array QueryBlock::products(const Lines& keys) const {
  return at_.tiles.dots(queries_, keys, at_.p.early_scale());
}

void QueryBlock::mask(const Array& block, const Span& step) const {
  const Problem& p = at_.p;
  const Tiles& tiles = at_.tiles;
  if (p.bias) {
    Reader bias = [&](const Expr& line, const Expr& key) {
      const Expr row = p.bias_differs_by_query ? min(line, at_.own.count - 1) : cast(u32, 0);
      return p.bias->load(index(row, {step.first + key}));
    };
    if (p.bias_differs_by_query) bias = tiles.spread(bias, at_.own.count, step.count);
    tiles.each(step.count, [&](const Cell& cell) {
      block.at(cell.at) += bias(tiles.slots()[cell.slot], min(cell.other, step.count - 1));
    });
  }
  Expr is_cut = horizon(cast(u32, 0)) < step.first + at_.launch.tiling.step;
  if (at_.launch.is_invariant && p.window) is_cut = is_cut || step.count < invariant_step;
  at_.k.if_(p.window ? is_cut || step.first < earliest(at_.own.count - 1) : is_cut, [&] {
    at_.hide(block, step, [&](const Cell& cell) {
      const Expr key = step.first + cell.other, is_earlier = key < horizons_[cell.slot];
      return p.window ? is_earlier & (key >= earliest_[cell.slot]) : is_earlier;
    });
  });
}

void QueryBlock::each_line(const std::function<void(std::size_t, const Expr&)>& visit) const {
  const std::vector<Expr> lines = at_.tiles.slots();
  for (std::size_t slot = 0; slot < lines.size(); ++slot)
    at_.k.if_(at_.leads && lines[slot] < at_.own.count, [&] { visit(slot, lines[slot]); });
}

OnlineSoftmax::OnlineSoftmax(const Place& place)
    : peaks(place.variables("peak", lowest(place.p.type))), totals(place.variables("total", 0)), at_(place) {}

void raise_peak(Kernel& k, const Problem& p, const Var& peak, const Expr& of_step, Rescaling& factors) {
  const Expr raised = k.let("raised", select(of_step > peak, of_step, peak));
  factors.keep.push_back(k.let("keep", p.exponential(peak - raised)));
  factors.weight.push_back(k.let("weight", p.exponential(of_step - raised)));
  peak = raised;
}

Rescaling OnlineSoftmax::absorb(const Array& block, const Span& step) const {
  Kernel& k = at_.k;
  const bool stands_alone = at_.launch.is_invariant;
  const std::vector<Var> own =
      stands_alone ? at_.variables("step_peak", lowest(at_.p.type)) : std::vector<Var>();
  const std::vector<Var>& tops = stands_alone ? own : peaks;
  Rescaling factors;
  for (std::size_t slot = 0; slot < peaks.size() && !stands_alone; ++slot)
    factors.keep.push_back(k.let("old_peak", peaks[slot]));
  // This passes over a NaN, which arrives through the total.
  at_.tiles.each(step.count, [&](const Cell& cell) {
    const Expr score = k.let("score", block.at(cell.at));
    tops[cell.slot] = select(score > tops[cell.slot], score, tops[cell.slot]);
  });
  at_.combine(Combine::greatest, tops);
  for (std::size_t slot = 0; slot < factors.keep.size(); ++slot)
    factors.keep[slot] = k.let("keep", at_.p.exponential(factors.keep[slot] - peaks[slot]));
  for (std::size_t slot = 0; slot < own.size(); ++slot) raise_peak(k, at_.p, peaks[slot], own[slot], factors);
  const std::vector<Var> added = at_.variables("added", 0);
  at_.tiles.each(step.count, [&](const Cell& cell) {
    const Expr term = k.let("term", at_.p.exponential(block.at(cell.at) - tops[cell.slot]));
    block.at(cell.at) = term;
    added[cell.slot] += term;
  });
  at_.tiles.add_in_order(block, added);
  for (std::size_t slot = 0; slot < totals.size(); ++slot)
    totals[slot] = factors.joined(slot, totals[slot], added[slot]);
  return factors;
}

}  // namespace kiln::ops::attention
