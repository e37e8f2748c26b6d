#include "ops/tiling/rows/grid.h"

#include "ops/core/shapes.h"

namespace kiln::ops {

namespace {

using Memory = RowTiling::Memory;

Expr zero() { return cast(u32, 0); }

}  // namespace

RowGrid::RowGrid(Builder& b, const RowTiling& tiling, bool has_totals)
    : tiling_(tiling), space_(*tiling.space) {
  const auto cut = [&](const std::string& name, const Expr& size, const Expr& length, int fewest = 1) {
    if (fixed(length) == 1 && fewest == 0) return Pieces{size, cast(u32, 1), size};
    const Expr each = settled(b, name + "_per_group", length);
    return Pieces{size, each, settled(b, name + "_groups", max(ceil_div(size, each), fewest))};
  };
  const auto whole = [](const Expr& size) { return Pieces{size, size, cast(u32, 1)}; };
  const auto if_applies = [&](const Expr& size) {
    return tiling.applies ? select(*tiling.applies, size, 0) : size;
  };

  const Expr blocks = settled(b, "blocks",
                              if_applies(is_along() ? ceil_div(space_.size(Level::rows), tiling.rows)
                                                    : ceil_div(space_.size(Level::lanes), tiling.lanes)));
  constexpr std::uint32_t min_totalled = 8;
  blocks_ = cut("blocks", blocks, has_totals ? max(ceil_div(blocks, tiling.max_groups), min_totalled) : 1, 0);

  const Expr& terms = space_.size(Level::summed);
  const Expr runs = !is_along()       ? cast(u32, 1)
                    : tiling.run == 1 ? space_.size(Level::lanes)
                                      : settled(b, "runs", space_.size(Level::lanes) / tiling.run);
  terms_ = whole(terms);
  runs_ = whole(runs);
  if (is_split()) {
    const std::uint32_t least = tiling.min_part / tiling.run;
    if (is_along())
      runs_ = cut("runs", runs, max(ceil_div(ceil_div(runs, tiling.max_parts), least), 1) * least);
    const Expr min_terms = ceil_div(least, max(min(runs, runs_.length), 1));
    if (fixed(terms) != 1)
      terms_ = cut("terms", terms, max(ceil_div(terms, max(tiling.max_parts / runs_.count, 1)), min_terms));
  }
  parts_ =
      is_split() ? settled(b, "parts", if_applies(product(Dims{terms_.count, runs_.count}))) : cast(u32, 1);
}

std::pair<Expr, Expr> RowGrid::Pieces::range(Kernel& k, const Expr& piece) const {
  if (fixed(count) == 1) return {zero(), size};
  const Expr first = k.let("first", piece * length);
  return {first, min(first + length, size)};
}

Grid RowGrid::grid(bool every_part) const {
  const Dims workgroup = {tiling_.lanes, tiling_.rows};
  const Expr terms = every_part ? terms_.count : 1;
  if (!is_along()) return {workgroup, {blocks_.count, space_.size(Level::rows), terms}};
  if (has_blocks_along_x()) return {workgroup, {blocks_.count}};
  return {workgroup, {every_part ? runs_.count : 1, blocks_.count, terms}};
}

Expr RowGrid::part(const Kernel& k) const {
  if (!is_along()) return k.group_id.z;
  return fixed(terms_.count) == 1 ? k.group_id.x : k.group_id.z * runs_.count + k.group_id.x;
}

Expr RowGrid::teams() const {
  if (is_along()) return product(Dims{blocks_.count, tiling_.rows});
  return product(Dims{space_.size(Level::rows), blocks_.count, tiling_.lanes});
}

Expr RowGrid::team(const Kernel& k) const {
  if (!is_along()) return k.group_id.y * (blocks_.count * tiling_.lanes) + k.global_id.x;
  return (has_blocks_along_x() ? k.group_id.x : k.group_id.y) * tiling_.rows + k.local_id.y;
}

Dims RowGrid::row_shape() const { return {terms_.size, is_along() ? space_.size(Level::lanes) : 1}; }

Dims RowGrid::position(const RowPlace& place) const {
  return {place.at.summed, is_along() ? place.at.lane : 0};
}

void RowGrid::each_row(Kernel& k, const std::function<void(const RowShare&)>& body) const {
  const auto visit = [&](const Expr& block) {
    if (!is_along()) {
      const Expr column = k.let("column", block * tiling_.lanes + k.local_id.x);
      return k.if_(column < space_.size(Level::lanes), [&] { body({{k.group_id.y, zero(), column}}); });
    }
    if (tiling_.rows == 1) return body({{block, zero(), zero()}});
    const Expr& rows = space_.size(Level::rows);
    const Expr row = k.let("row", block * tiling_.rows + k.local_id.y);
    if (fixed(rows) && *fixed(rows) % tiling_.rows == 0) return body({{row, zero(), zero()}});
    body({{k.let("row", min(row, rows - 1)), zero(), zero()}, row < rows});
  };
  const Expr& group = has_blocks_along_x() ? k.group_id.x : k.group_id.y;
  if (fixed(blocks_.length) == 1) return visit(group);
  const auto [first, end] = blocks_.range(k, group);
  k.for_("block", first, end, visit);
}

std::uint32_t RowGrid::trips() const {
  const std::uint32_t step = is_along() ? tiling_.lanes * tiling_.run : 1;
  return (tiling_.capacity + step - 1) / step;
}

void RowGrid::each_element(Kernel& k, const Counters& row,
                           const std::function<void(const std::vector<RowPlace>&)>& body) const {
  const bool is_unrolled = tiling_.memory == Memory::registers;
  // The bound repeats what `applies` says, in a form that proves the indices into shared memory.
  const auto bounded = [&](const Expr& end) {
    return tiling_.memory == Memory::shared ? min(end, tiling_.capacity) : end;
  };
  if (!is_along()) {
    const auto visit = [&](const Expr& term) {
      body({{{row.row, term, row.lane}, is_unrolled ? Dims{term} : Dims{term, k.local_id.x}}});
    };
    if (is_unrolled) return k.unroll_for("term", 0, trips(), visit);
    const auto [first, end] = terms_.range(k, k.group_id.z);
    return k.for_("term", first, bounded(end), visit);
  }
  const auto visit = [&](const Expr& term, const Expr& run, const Expr& slot) {
    std::vector<RowPlace> places;
    for (std::uint32_t i = 0; i < tiling_.run; ++i) {
      const auto within = [&](const Expr& index) {
        return tiling_.run == 1 ? index : index * tiling_.run + i;
      };
      places.push_back({{row.row, term, within(run)}, {within(slot)}});
    }
    body(places);
  };
  if (is_unrolled) {
    return k.unroll_for("trip", 0, trips(), [&](const Expr& trip) {
      const Expr run = k.let("i", trip * tiling_.lanes + k.local_id.x);
      k.if_(run < runs_.size, [&] { visit(zero(), run, trip); });
    });
  }
  const auto visit_term = [&](const Expr& term) {
    const auto [first, end] = runs_.range(k, k.group_id.x);
    k.for_("i", first + k.local_id.x, bounded(end), tiling_.lanes,
           [&](const Expr& run) { visit(term, run, run); });
  };
  if (fixed(terms_.size) == 1) return visit_term(zero());
  const auto [first, end] = terms_.range(k, k.group_id.z);
  k.for_("term", first, end, visit_term);
}

Array RowGrid::hold(Kernel& k, const std::string& name, DType type) const {
  if (tiling_.memory == Memory::registers) return k.array(name, type, {trips() * tiling_.run}, -0.0);
  return k.shared(name, type, is_along() ? Dims{tiling_.capacity} : Dims{tiling_.capacity, tiling_.lanes});
}

}  // namespace kiln::ops
