#include "passes/legalize/tiles/layout.h"

#include <utility>

#include "ir/core/operators.h"
#include "ir/core/tiles.h"

namespace kiln::passes::tiles {

using namespace ir;

namespace {

Expr self() { return id(Op::local_index); }

std::uint32_t largest_divisor(std::uint32_t of, std::uint32_t most) {
  while (of % most != 0) --most;
  return most;
}

}  // namespace

Expr Layout::row(const Expr& position) const {
  const Expr evenly = top + row_in_part + position * row_step;
  return row_gap == 0 ? evenly : evenly + position / 2 * row_gap;
}

Expr Layout::column(const Expr& position) const {
  return left + self() % lanes * pack + (position / pack * (lanes * pack) + position % pack);
}

Layout lane_layout(std::uint32_t rows, std::uint32_t columns, std::uint32_t invocations) {
  const std::uint32_t parts = largest_divisor(rows, invocations / tile_unit);
  const bool uses_all = parts * tile_unit == invocations;
  const Expr part = self() / tile_unit;
  return {.rows = rows / parts,
          .columns = columns / tile_unit,
          .lanes = tile_unit,
          .top = (uses_all ? part : part % parts) * (rows / parts),
          .left = constant(0U),
          .row_in_part = constant(0U),
          .is_holder = uses_all ? Expr() : part < parts};
}

Layout warp_layout(std::uint32_t rows, std::uint32_t columns, std::uint32_t invocations, bool whole_rows) {
  const std::uint32_t warps = invocations / warp_lanes;
  // The most warps, and then the least that each must load.
  std::uint32_t down = 1, across = 1;
  const auto merit = [&](std::uint32_t d, std::uint32_t a) {
    return std::pair(d * a, ~(rows / d + columns / a));
  };
  for (std::uint32_t d = 1; d <= warps; ++d) {
    const std::uint32_t a = whole_rows ? 1 : largest_divisor(columns / tile_unit, warps / d);
    if (rows / tile_unit % d != 0 || merit(d, a) <= merit(down, across)) continue;
    down = d;
    across = a;
  }
  const Expr warp = self() / warp_lanes;
  return {.rows = rows / down / 8,
          .columns = columns / across / 4,
          .row_step = 8,
          .lanes = 4,
          .pack = 2,
          .top = warp / across % down * (rows / down),
          .left = warp % across * (columns / across),
          .row_in_part = self() % warp_lanes / 4,
          .is_holder = down * across == warps ? Expr() : warp < down * across};
}

Layout warpgroup_layout(std::uint32_t rows, std::uint32_t columns, std::uint32_t invocations) {
  Layout layout = warp_layout(rows, columns, invocations, true);
  layout.row_gap = (invocations / warp_lanes - 1) * tile_unit;
  layout.top = self() / warp_lanes * tile_unit;
  return layout;
}

void unrolled(Emitter& out, std::uint32_t count, const std::function<void(const Expr&)>& body) {
  out.for_(constant(0U), constant(count), constant(1U), body, "i", Hint::unroll);
}

void each_element(Emitter& out, std::uint32_t invocations, std::uint32_t rows, std::uint32_t columns,
                  std::uint32_t pack, bool is_padded,
                  const std::function<void(const Expr&, const Expr&)>& visit) {
  constexpr std::uint32_t max_unrolled_trips = 16;
  for (; columns % pack != 0; pack /= 2) is_padded = false;
  const std::uint32_t per_row = columns / pack;
  const std::uint32_t packs = rows * per_row;
  const std::uint32_t trips = (packs + invocations - 1) / invocations;
  const auto visit_pack = [&](const Expr& row, const Expr& number) {
    const Expr line = out.atom(row), first = out.atom(number * pack);
    const auto body = [&] { unrolled(out, pack, [&](const Expr& i) { visit(line, out.atom(first + i)); }); };
    packs % invocations == 0 ? body() : out.if_(line < rows, body);
  };
  const auto trip = [&](const Expr& number) {
    if (invocations % per_row != 0) {
      const Expr flat = out.atom(self() + number * invocations);
      return visit_pack(flat / per_row, flat % per_row);
    }
    // Eight lanes store together. Where they span several rows, those that are `per_row` apart use different
    // banks.
    const std::uint32_t height = invocations / per_row;
    Expr row = self() / per_row;
    if (is_padded && (per_row == 2 || per_row == 4) && height % 8 == 0)
      row = row / 8 * 8 + row % (8 / per_row) * per_row + row % 8 / (8 / per_row);
    visit_pack(row + number * height, self() % per_row);
  };
  out.for_(constant(0U), constant(trips), constant(1U), trip, "trip",
           pack > 1 && trips <= max_unrolled_trips ? Hint::unroll : Hint::none);
}

}  // namespace kiln::passes::tiles
