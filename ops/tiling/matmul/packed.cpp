// The problem: a weight is read in every launch, by one row while a language model decodes and by hundreds
// otherwise. One copy of it must serve both, and be no larger than the weight.
//
// The method: cut it into panels as wide as a register tile, each of which lies in memory step after step, in
// the weight's own type. The lanes are columns. Many rows run tile after tile along a few panels that stay in
// the second-level cache. A few rows are bound by memory, and run along several panels at once, far apart,
// since a core fetches several streams faster than one.

#include "ops/tiling/matmul/packed.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/product.h"

namespace kiln::ops::matmul {

namespace {

constexpr std::int64_t unrolled_steps = 4;
constexpr std::uint32_t high_half = 0xffff'0000;

/// In vectors. Short vectors come with registers enough for four.
std::int64_t panel_vectors(const Target& target) {
  return target.vector_lanes() < 8 && target.vector_registers() >= 32 ? 4 : 2;
}

std::int64_t panel_width(const Target& target) { return panel_vectors(target) * target.vector_lanes(); }

/// The packed side. Two bf16 share a word, since a shift or a mask then widens each.
class Panels {
 public:
  Panels(const OpCall& call, const std::string& name, const Factor& side)
      : width(panel_width(call.target())),
        lanes(side.stored == bf16 ? width / 2 : width),
        count(settled(call.builder(), "panels", ceil_div(side.lines(), width))),
        depth(side.matrices.shape()[2]),
        array_(call.builder().scratch(name, side.stored == bf16 ? u32 : side.stored,
                                      {side.matrices.shape()[0], count, depth, lanes})) {
    call.builder().kernel(name, {{lanes}, {count, side.matrices.shape()[0]}},
                          [&](Kernel& k) { pack(k, side); });
  }

  /// Of an invocation, `lanes` apart.
  std::int64_t columns() const { return width / lanes; }
  /// Of one step of a panel.
  std::int64_t bytes() const { return lanes * static_cast<std::int64_t>(size_of(array_.type())); }

  /// The invocation's columns, as f32.
  Dims load(Kernel& k, const Expr& matrix, const Expr& panel, const Expr& step) const {
    const Expr word = k.let("packed", array_(matrix, panel, step, k.local_id.x));
    if (columns() == 1) return {cast(f32, word)};
    return {bitcast(f32, word << 16), bitcast(f32, word & high_half)};
  }

  const std::int64_t width, lanes;
  const Expr count, depth;

 private:
  /// Spare lanes repeat the last column.
  void pack(Kernel& k, const Factor& side) const {
    const Expr first = k.let("first", k.group_id.x * width + k.local_id.x);
    const bool is_whole = fixed(side.lines()).value_or(1) % width == 0;
    Dims lines;
    for (std::int64_t i = 0; i < columns(); ++i)
      lines.push_back(
          k.let("column", is_whole ? first + i * lanes : min(first + i * lanes, side.lines() - 1)));
    for_in_runs(k, cast(u32, 0), depth, cache_line / 2, [&](const Expr& step) {
      const auto load = [&](std::size_t i) { return side.matrices.load({k.group_id.y, lines[i], step}); };
      array_(k.group_id.y, k.group_id.x, step, k.local_id.x) =
          columns() == 1 ? cast(side.stored, load(0))
                         : (bitcast(u32, load(0)) >> 16) | (bitcast(u32, load(1)) & high_half);
    });
  }

  Array array_;
};

struct Tiling {
  std::int64_t rows = 1;     ///< Of a register tile, at most.
  std::int64_t streams = 1;  ///< The panels of a register tile.
  std::int64_t tiles = 1;    ///< Down a workgroup's block.
  std::int64_t panels = 1;   ///< Across it, one after another. It is 1 if there are several streams.

  std::string config() const {
    return fmt::format("rows={},streams={},tiles={},panels={}", rows, streams, tiles, panels);
  }
};

/// The greatest count up to `most` that deals `total` out with little to spare.
std::int64_t even_share(std::int64_t total, std::int64_t most) {
  std::int64_t share = std::max<std::int64_t>(most, 1);
  while (share > 1 && 20 * (round_up(total, share) - total) > total) --share;
  return share;
}

std::vector<Tiling> candidates(const Target& target, const Panels& packed, const Extents& e) {
  constexpr std::int64_t max_rows = 8;  // Each needs an address register.
  constexpr std::int64_t max_tiles = 48;
  constexpr std::int64_t max_columns = 64;
  constexpr double min_work = 1 << 19;  // Multiplications that are worth a workgroup.
  const std::int64_t panels = ceil_div(e.columns, packed.width);
  // Beside the sums, the registers hold a step of a panel, an element of the left side and a mask.
  const std::int64_t sums = (target.vector_registers() - 2) / panel_vectors(target) - 1;
  const std::int64_t rows = evened(e.rows, std::min(sums, max_rows));
  std::vector<Tiling> all;
  if (2 * rows <= sums && rows == e.rows) {
    const std::int64_t most = std::min(sums / rows, ceil_div(panels * e.batch, target.cores()));
    for (const std::int64_t streams : {4, 3, 6, 2, 1})
      all.push_back({rows, even_share(panels, std::min(streams, most))});
    return all;
  }
  const std::int64_t tiles = ceil_div(e.rows, rows);
  const double work = static_cast<double>(e.batch * e.rows) * static_cast<double>(e.columns * e.depth);
  const auto wanted =
      static_cast<std::int64_t>(std::min(work / min_work, 2 * static_cast<double>(enough_groups(target))));
  const std::int64_t cached = target.l2_bytes() / 2 / (packed.bytes() * e.depth);
  const std::int64_t widest = std::min(cached, max_columns / packed.width);
  for (const std::int64_t across : {widest, widest / 2, widest * 2, std::int64_t{1}}) {
    for (const std::int64_t down : {max_tiles, max_tiles / 4}) {
      Tiling each{rows, 1, evened(tiles, down), even_share(panels, across)};
      // Lower blocks read the panels more often, and narrower ones the left side.
      while (e.batch * ceil_div(tiles, each.tiles) * ceil_div(panels, each.panels) < wanted) {
        if (each.tiles > 4 * each.panels * panel_vectors(target) || each.panels == 1) {
          if (each.tiles <= 2) break;
          each.tiles = evened(tiles, ceil_div(each.tiles, 2));
        } else {
          each.panels = even_share(panels, each.panels / 2);
        }
      }
      all.push_back(each);
    }
  }
  return all;
}

class Multiplication {
 public:
  Multiplication(Builder& builder, const Product& p, const Panels& packed, const Tiling& tiling)
      : p_(p),
        packed_(packed),
        tiling_(tiling),
        across_(builder, packed.count, tiling.streams * tiling.panels, tiling.streams > 1),
        tiles_(settled(builder, "tiles", ceil_div(p.rows(), tiling.rows))),
        whole_tiles_(settled(builder, "whole_tiles", tiles_ - min(tiles_ * tiling.rows - p.rows(), tiles_))) {
  }

  Grid grid() const {
    return {{packed_.lanes}, {across_.groups, ceil_div(tiles_, tiling_.tiles), p_.batch()}};
  }

  /// The last few tiles have a row less, so that little is computed for rows past the end.
  void emit(Kernel& k) const {
    const Array sums = k.shared("sums", f32, {tiling_.rows, tiling_.streams * tiling_.panels, packed_.width});
    const Expr first = k.let("first", k.group_id.y * tiling_.tiles);
    const bool are_all_whole = tiling_.rows == 1 || same(whole_tiles_, tiles_);
    k.for_("tile", first, min(first + tiling_.tiles, tiles_), [&](const Expr& tile) {
      const Expr top = k.let(
          "top", are_all_whole ? tile * tiling_.rows : tile * (tiling_.rows - 1) + min(tile, whole_tiles_));
      const auto whole = [&] { multiply(k, sums, top, tiling_.rows); };
      are_all_whole ? whole()
                    : k.if_(tile < whole_tiles_, whole, [&] { multiply(k, sums, top, tiling_.rows - 1); });
      const Expr rows =
          are_all_whole ? cast(u32, tiling_.rows) : tiling_.rows - cast(u32, tile >= whole_tiles_);
      store(k, sums, top, min(top + rows, p_.rows()));
    });
  }

 private:
  void multiply(Kernel& k, const Array& sums, const Expr& top, std::int64_t height) const {
    const Dims rows = lines_from(k, top, height, p_.rows());
    const Expr matrix = k.let("matrix", p_.rhs.pick(k.group_id.z));
    const auto along = [&](const Dims& panels, const Expr& first) {
      std::vector<RegisterTile> tiles;
      while (tiles.size() < panels.size())
        tiles.emplace_back(k, TileShape{height, packed_.columns(), packed_.lanes}, f32);
      for_in_runs(k, cast(u32, 0), packed_.depth, unrolled_steps, [&](const Expr& step) {
        for (std::size_t i = 0; i < panels.size(); ++i) {
          const Dims right = packed_.load(k, matrix, panels[i], step);
          tiles[i].accumulate(
              [&](std::int64_t row) {
                return p_.lhs.load(k.group_id.z, rows[static_cast<std::size_t>(row)], step);
              },
              [&](std::int64_t column) { return right[static_cast<std::size_t>(column)]; });
        }
      });
      for (std::size_t i = 0; i < panels.size(); ++i) {
        tiles[i].each([&](std::int64_t row, std::int64_t column, const Expr& sum) {
          sums(row, first + i, column * packed_.lanes + k.local_id.x) = sum;
        });
      }
    };
    if (tiling_.panels == 1) return along(across_.lines(k, k.group_id.x), cast(u32, 0));
    k.for_("number", 0, tiling_.panels, [&](const Expr& number) {
      const Expr panel = k.let("panel", across_.line(k.group_id.x, number));
      k.if_(panel < packed_.count, [&] { along({panel}, number); });
    });
  }

  /// Loops, so that whatever is fused into the store is compiled once.
  void store(Kernel& k, const Array& sums, const Expr& top, const Expr& bottom) const {
    k.for_("row", 0, tiling_.rows, [&](const Expr& row) {
      k.if_(top + row >= bottom, [&] { k.break_(); });
      k.for_("number", 0, tiling_.streams * tiling_.panels, [&](const Expr& number) {
        const Expr left = k.let("left", across_.line(k.group_id.x, number) * packed_.width);
        k.for_("part", 0, packed_.columns(), [&](const Expr& part) {
          const Expr own = k.let("own", part * packed_.lanes + k.local_id.x);
          k.if_(left + own < p_.columns(),
                [&] { p_.out.store({k.group_id.z, top + row, left + own}, sums(row, number, own)); });
        });
      });
    });
  }

  const Product& p_;
  const Panels& packed_;
  Tiling tiling_;
  Streams across_;
  Expr tiles_, whole_tiles_;
};

void multiply(const OpCall& call, const std::string& name, const Product& p, const Panels& packed,
              const Extents& extents) {
  const std::string problem = fmt::format("{} packed={}", p.problem(extents), name_of(p.rhs.stored));
  const Multiplication work(call.builder(), p, packed,
                            choose(call, problem, candidates(call.target(), packed, extents)));
  call.builder().kernel(name, work.grid(), [&](Kernel& k) { work.emit(k); });
}

}  // namespace

bool suits_packing(const Target& target, const Product& p) {
  constexpr std::int64_t max_aspect = 64;  // A product that is deeper for its width needs split-K.
  const std::int64_t columns = assumed(target, p.rhs.lines());
  return p.rhs.is_constant && !p.lhs.is_constant && p.type() == f32 && p.runs_along_columns &&
         columns >= 2 * panel_width(target) && fixed(p.depth()) != 0 &&
         assumed(target, p.depth()) <= max_aspect * columns;
}

void multiply_packed(const OpCall& call, const std::string& name, const Product& p) {
  const Panels packed(call, name + "_packed", p.rhs);
  Extents extents = p.extents(call.target());
  if (fixed(p.rows())) return multiply(call, name, p, packed, extents);
  multiply(call, name, p.only_if(call.builder(), p.rows() > 1), packed, extents);
  extents.rows = 1;
  multiply(call, name + "_few", p.only_if(call.builder(), p.rows() <= 1), packed, extents);
}

}  // namespace kiln::ops::matmul
