// A workgroup makes one block of the result, a chunk of the depth at a time. It packs that chunk of the right
// side into panels that stay in the second-level cache, and runs each tile of rows along them, straight from
// the left side. An invocation only ever touches its own columns, so there is no barrier.

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/tiling/matmul/cpu.h"
#include "ops/tiling/product.h"
#include "ops/tiling/split_k.h"

namespace kiln::ops::matmul {

namespace {

constexpr std::int64_t unrolled_steps = 4;

// The problem: cut a product into workgroups' blocks, so that what a block reads again stays in cache, and so
// that there are enough blocks to keep the cores busy.
//
// The method: `cached` elements of the right side are packed at a time, `columns` wide and a chunk deep, and
// twice as many sums are kept beside them. While that gives fewer workgroups than the work is worth, the
// block is halved, the cheapest cut first: its columns once, then its rows, and then the depth, by split-K.
//
// For example, with 512 KiB of L2, a product of 1024 by 1024 by 1024 f32 gets 16 blocks of 516 by 128, in
// chunks of 256. One of 64 by 64 by 16384 is a single block however it is halved, and is split 16 ways.
Blocking choose_blocking(const Target& target, const Product& p, const Extents& e, const TileShape& tile,
                         double widening, double cache_share) {
  Blocking blocking{.tile = tile, .is_chained = is_invariant(target)};
  // More would not fit the language's limit on shared memory.
  const int cache = std::min(target.l2_bytes(), 1 << 20);
  const auto cached = static_cast<std::int64_t>(cache * cache_share / static_cast<double>(size_of(p.type())));
  // A right side that is read only once or twice is not worth packing. A few of its rows are then read at a
  // time, in long runs.
  blocking.packs = p.rhs.runs_along_depth || e.rows > 2 * tile.rows;
  auto columns = static_cast<std::int64_t>((blocking.packs ? 128 : e.rows <= 2 ? 4096 : 1024) * widening);
  std::int64_t rows = blocking.packs ? cached / columns * 2 : e.rows;

  constexpr double min_work = 1 << 20;  // Multiplications that are worth a workgroup.
  const double work = static_cast<double>(e.batch) * static_cast<double>(e.rows) *
                      static_cast<double>(e.columns) * static_cast<double>(e.depth) *
                      (blocking.packs ? 1 : 8);
  const auto wanted = static_cast<std::int64_t>(
      std::clamp<double>(work / min_work, 1, static_cast<double>(enough_groups(target))));
  const auto groups = [&] { return e.batch * ceil_div(e.rows, rows) * ceil_div(e.columns, columns); };
  // Narrower blocks read the left side more often, and lower ones pack the right side more often.
  if (groups() < wanted && blocking.packs) columns /= 2;
  while (2 * groups() < wanted && rows > 256) rows /= 2;
  // A row or two have few sums to hand on, and whole rows of the right side are the longest streams.
  const std::int64_t shallowest_part = e.rows <= 2 && !blocking.packs ? 96 : 256;
  const std::int64_t thrifty = e.depth * (e.rows + e.columns) / (e.rows * e.columns) / 4;
  if (2 * groups() < wanted && thrifty > 1 && !blocking.is_chained)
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
  Block(Kernel& k, const Product& p, const Blocking& blocking, const Expr& part_depth, const SplitK& out)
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

  /// Unless they are chained, each chunk starts from 0, which keeps the rounding error of a deep product
  /// small.
  void multiply_rows(const Chunk& chunk, const Expr& first) const {
    const Dims rows = lines_from(k_, top_ + first, tile_.rows, p_.rows());
    k_.for_("panel", 0, panels_, [&](const Expr& panel) {
      const Expr column = k_.let("column", column_of(panel));
      const auto multiply = [&] {
        const Expr own = k_.let("own", panel * tile_.lanes + lane_);
        const RegisterTile tile(k_, tile_, [&](std::int64_t row) {
          if (is_one_chunk_ || !blocking_.is_chained) return cast(p_.type(), 0);
          return select(chunk.number == 0, 0, sum_at(first, cast(u32, row), own));
        });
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
        keep(chunk, first, own, tile);
      };
      blocking_.packs ? multiply() : k_.if_(column < p_.columns(), multiply);
    });
  }

  void keep(const Chunk& chunk, const Expr& first, const Expr& column, const RegisterTile& tile) const {
    const auto set = [&] {
      for (std::int64_t row = 0; row < tile_.rows; ++row)
        sum_at(first, cast(u32, row), column) = tile.at(row, 0);
    };
    if (is_one_chunk_ || blocking_.is_chained) return set();
    k_.if_(chunk.number == 0, set, [&] {
      for (std::int64_t row = 0; row < tile_.rows; ++row)
        sum_at(first, cast(u32, row), column) += tile.at(row, 0);
    });
  }

  /// A loop, so that whatever is fused into the store is compiled once.
  void store_rows(const Expr& first) const {
    const Expr columns = k_.let("columns", min(p_.columns() - left_, blocking_.columns()));
    out_.store(k_, part_, [&](const Sink& out) {
      k_.for_("row", 0, min(rows_ - first, tile_.rows), [&](const Expr& row) {
        k_.for_("column", lane_, columns, tile_.lanes, [&](const Expr& column) {
          out.store({batch_, top_ + first + row, left_ + column}, sum_at(first, row, column));
        });
      });
    });
  }

  Kernel& k_;
  const Product& p_;
  const Blocking& blocking_;
  const TileShape& tile_;
  const SplitK& out_;
  Expr lane_, batch_, part_;
  Expr top_, left_;
  Expr rows_, panels_;  // Of this block.
  bool is_one_chunk_;
  Expr chunks_, begin_, end_;
  Array sums_;
  Array packed_;
};

}  // namespace

std::vector<Blocking> panel_candidates(const Target& target, const Product& p, const Extents& e) {
  const std::vector<TileShape> tiles = register_tiles(target, p.type(), e.rows, e.columns);
  std::vector<Blocking> all;
  for (const double widening : {1.0, 2.0, 0.5}) {
    for (const double cache_share : {0.25, 0.125, 0.5}) {
      for (const TileShape& tile : tiles) {
        const Blocking each = choose_blocking(target, p, e, tile, widening, cache_share);
        const auto bytes =
            each.columns() * (each.rows + each.chunk) * static_cast<std::int64_t>(size_of(p.type()));
        if (all.empty() || bytes < target.max_shared_bytes()) all.push_back(each);
      }
    }
  }
  return all;
}

void multiply_by_panels(const OpCall& call, const std::string& name, const Product& p,
                        const Blocking& blocking) {
  const Expr part_depth = settled(call.builder(), "part_depth", ceil_div(p.depth(), blocking.parts));
  const SplitK sums(call, name, cast(u32, blocking.parts), p.out);
  const Grid grid = {{blocking.tile.lanes},
                     {ceil_div(p.columns(), blocking.columns()), ceil_div(p.rows(), blocking.rows),
                      p.batch() * blocking.parts}};
  call.builder().kernel(name, grid, [&](Kernel& k) { Block(k, p, blocking, part_depth, sums).emit(); });
  sums.finish();
}

}  // namespace kiln::ops::matmul
