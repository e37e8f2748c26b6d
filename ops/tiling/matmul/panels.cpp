// A workgroup makes one block of the result, a chunk of the depth at a time. It packs that chunk of the right
// side into panels that stay in the second-level cache, and runs each tile of rows along them, straight from
// the left side. An invocation only ever touches its own columns, so there is no barrier.

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/tiling/matmul/cpu.h"
#include "ops/tiling/product.h"

namespace kiln::ops::matmul {

namespace {

constexpr std::int64_t unrolled_steps = 4;

struct Blocking {
  TileShape tile;
  bool packs = true;
  std::int64_t rows = 1;    ///< In a block: whole tiles.
  std::int64_t panels = 1;  ///< In a block, each as wide as a tile.
  std::int64_t chunk = 1;
  std::int64_t parts = 1;  ///< Of the depth, which different workgroups add up.

  std::int64_t columns() const { return panels * tile.lanes; }
};

Blocking choose_blocking(const Target& target, const Product& p, const Extents& e) {
  Blocking blocking{choose_tile(target, p.type(), e.rows, e.columns)};
  const TileShape& tile = blocking.tile;
  const auto element = static_cast<std::int64_t>(size_of(p.type()));
  // Processors with wider vectors have larger caches.
  const std::int64_t cached = (target.vector_lanes() >= 16 ? 256 << 10 : 128 << 10) / element;
  // A right side that is read only once or twice is not worth packing. A few of its rows are then read at a
  // time, in long runs.
  blocking.packs = p.rhs.runs_along_depth || e.rows > 2 * tile.rows;
  std::int64_t columns = blocking.packs ? 128 : e.rows <= 2 ? 4096 : 1024;
  std::int64_t rows = blocking.packs ? cached / columns * 2 : e.rows;

  constexpr double min_work = 1 << 20;  // Multiplications that are worth a workgroup.
  const double work = static_cast<double>(e.batch) * static_cast<double>(e.rows) *
                      static_cast<double>(e.columns) * static_cast<double>(e.depth) *
                      (blocking.packs ? 1 : 8);
  const auto wanted = static_cast<std::int64_t>(std::clamp<double>(work / min_work, 1, enough_groups));
  const auto groups = [&] { return e.batch * ceil_div(e.rows, rows) * ceil_div(e.columns, columns); };
  // Narrower blocks read the left side more often, and lower ones pack the right side more often.
  if (groups() < wanted && blocking.packs) columns /= 2;
  while (2 * groups() < wanted && rows > 256) rows /= 2;
  // A row or two have few sums to hand on, and whole rows of the right side are the longest streams.
  const std::int64_t shallowest_part = e.rows <= 2 && !blocking.packs ? 96 : 256;
  const std::int64_t thrifty = e.depth * (e.rows + e.columns) / (e.rows * e.columns) / 4;
  if (2 * groups() < wanted && thrifty > 1)
    blocking.parts =
        std::max<std::int64_t>(1, std::min({wanted / groups(), e.depth / shallowest_part, thrifty}));
  while (2 * groups() * blocking.parts < wanted && rows > 64) rows /= 2;
  while (2 * groups() * blocking.parts < wanted && columns > 256) columns /= 2;

  blocking.rows = evened(e.rows, round_up(rows, tile.rows), tile.rows);
  blocking.panels = evened(e.columns, columns, tile.lanes) / tile.lanes;
  const std::int64_t depth = ceil_div(e.depth, blocking.parts);
  const std::int64_t deepest = blocking.packs ? std::min<std::int64_t>(1024, cached / blocking.columns())
                               : e.rows <= 2  ? 8
                                              : 16;
  blocking.chunk = depth <= deepest ? depth : evened(depth, deepest, blocking.packs ? cache_line : 1);
  return blocking;
}

class Block {
 public:
  Block(Kernel& k, const Product& p, const Blocking& blocking, const Expr& part_depth, const PartialSums& out)
      : k_(k),
        p_(p),
        blocking_(blocking),
        tile_(blocking.tile),
        out_(out),
        lane_(k.local_id.x),
        batch_(k.let("batch", k.group_id.z / blocking.parts)),
        part_(k.let("part", k.group_id.z % blocking.parts)),
        top_(k.let("top", k.group_id.y * blocking.rows)),
        left_(k.let("left", k.group_id.x * blocking.columns())),
        rows_(k.let("rows", min(p.rows() - top_, blocking.rows))),
        panels_(k.let("panels", min(ceil_div(p.columns() - left_, tile_.lanes), blocking.panels))),
        is_one_chunk_(fixed(part_depth).value_or(blocking.chunk + 1) <= blocking.chunk),
        chunks_(is_one_chunk_ ? cast(u32, 1) : max(ceil_div(part_depth, blocking.chunk), 1)),
        begin_(k.let("begin", min(part_ * part_depth, p.depth()))),
        end_(k.let("end", begin_ + min(part_depth, p.depth() - begin_))),
        sums_(k.shared("sums", p.type(), {is_one_chunk_ ? tile_.rows : blocking.rows, blocking.columns()})),
        packed_(k.shared(
            "packed", p.type(),
            {blocking.packs ? blocking.panels : 1, blocking.packs ? blocking.chunk : 1, tile_.lanes})) {}

  void emit() const {
    k_.for_("chunk", 0, chunks_, [&](const Expr& number) {
      const Expr begin = k_.let("begin", min(begin_ + number * blocking_.chunk, end_));
      const bool is_whole =
          fixed(p_.depth()).value_or(0) > 0 && fixed(p_.depth() % (blocking_.chunk * blocking_.parts)) == 0;
      const Expr steps =
          is_whole ? cast(u32, blocking_.chunk) : k_.let("steps", min(end_ - begin, blocking_.chunk));
      const Chunk chunk = {number, begin, steps};
      if (blocking_.packs) pack(chunk);
      k_.for_("tile", 0, rows_, tile_.rows, [&](const Expr& first) {
        multiply_rows(chunk, first);
        k_.if_(number + 1 == chunks_, [&] { store_rows(first); });
      });
    });
  }

 private:
  struct Chunk {
    Expr number, begin, steps;
  };

  Expr column_of(const Expr& panel) const { return left_ + panel * tile_.lanes + lane_; }

  Element sum_at(const Expr& first, const Expr& row, const Expr& column) const {
    return sums_(is_one_chunk_ ? row : first + row, column);
  }

  /// Lanes past the last column get zeros.
  void pack(const Chunk& chunk) const {
    const auto load = [&](const Expr& column, const Expr& step) {
      return p_.rhs.load(batch_, column, chunk.begin + step);
    };
    if (!p_.rhs.runs_along_depth) {
      return k_.for_("step", 0, chunk.steps, [&](const Expr& step) {
        k_.for_("panel", 0, panels_, [&](const Expr& panel) {
          const Expr column = k_.let("column", column_of(panel));
          packed_(panel, step, lane_) = select(column < p_.columns(), load(column, step), 0);
        });
      });
    }
    // A run of neighbouring elements in each lane is a transposition. Spare lanes repeat the last column.
    k_.for_("panel", 0, panels_, [&](const Expr& panel) {
      const bool is_whole = fixed(p_.columns()).value_or(1) % tile_.lanes == 0;
      const Expr column =
          k_.let("column", is_whole ? column_of(panel) : min(column_of(panel), p_.columns() - 1));
      for_in_runs(k_, 0, chunk.steps, cache_line / 2,
                  [&](const Expr& step) { packed_(panel, step, lane_) = load(column, step); });
    });
  }

  /// Each chunk starts from 0, which keeps the rounding error of a deep product small.
  void multiply_rows(const Chunk& chunk, const Expr& first) const {
    const Dims rows = lines_from(k_, top_ + first, tile_.rows, p_.rows());
    k_.for_("panel", 0, panels_, [&](const Expr& panel) {
      const Expr column = k_.let("column", column_of(panel));
      const auto multiply = [&] {
        const RegisterTile tile(k_, tile_, p_.type());
        for_in_runs(k_, 0, chunk.steps, unrolled_steps, [&](const Expr& step) {
          tile.accumulate(
              [&](std::int64_t row) {
                return p_.lhs.load(batch_, rows[static_cast<std::size_t>(row)], chunk.begin + step);
              },
              [&](std::int64_t) -> Expr {
                if (blocking_.packs) return packed_(panel, step, lane_);
                return p_.rhs.load(batch_, column, chunk.begin + step);
              });
        });
        keep(chunk, first, k_.let("own", panel * tile_.lanes + lane_), tile);
      };
      blocking_.packs ? multiply() : k_.if_(column < p_.columns(), multiply);
    });
  }

  void keep(const Chunk& chunk, const Expr& first, const Expr& column, const RegisterTile& tile) const {
    const auto set = [&] {
      for (std::int64_t row = 0; row < tile_.rows; ++row)
        sum_at(first, cast(u32, row), column) = tile.at(row, 0);
    };
    if (is_one_chunk_) return set();
    k_.if_(chunk.number == 0, set, [&] {
      for (std::int64_t row = 0; row < tile_.rows; ++row)
        sum_at(first, cast(u32, row), column) += tile.at(row, 0);
    });
  }

  /// A loop, so that whatever is fused into the store is compiled once.
  void store_rows(const Expr& first) const {
    const Expr columns = k_.let("columns", min(p_.columns() - left_, blocking_.columns()));
    k_.for_("row", 0, min(rows_ - first, tile_.rows), [&](const Expr& row) {
      k_.for_("column", lane_, columns, tile_.lanes, [&](const Expr& column) {
        out_.store(part_, {batch_, top_ + first + row, left_ + column}, sum_at(first, row, column));
      });
    });
  }

  Kernel& k_;
  const Product& p_;
  const Blocking& blocking_;
  const TileShape& tile_;
  const PartialSums& out_;
  Expr lane_, batch_, part_;
  Expr top_, left_;
  Expr rows_, panels_;  // Of this block.
  bool is_one_chunk_;
  Expr chunks_, begin_, end_;
  Array sums_;
  Array packed_;
};

}  // namespace

void multiply_by_panels(const OpCall& call, const std::string& name, const Product& p,
                        const Extents& extents) {
  const Blocking blocking = choose_blocking(call.target(), p, extents);
  const Expr part_depth = settled(call.builder(), "part_depth", ceil_div(p.depth(), blocking.parts));
  const PartialSums sums(call, name, cast(u32, blocking.parts), p.out);
  const Grid grid = {{blocking.tile.lanes},
                     {ceil_div(p.columns(), blocking.columns()), ceil_div(p.rows(), blocking.rows),
                      p.batch() * blocking.parts}};
  call.builder().kernel(name, grid, [&](Kernel& k) { Block(k, p, blocking, part_depth, sums).emit(); });
  sums.finish();
}

}  // namespace kiln::ops::matmul
