// A workgroup is 16 wide. An invocation holds 4 by 4 cells of a block, and a part of the sums of the same
// four own lines, all in registers. The operands of both products pass through two arrays of shared memory,
// 16 terms at a time, so that their size does not depend on the width of the lines.

#include <algorithm>
#include <limits>

#include "ops/library/attention/tiles.h"
#include "ops/tiling/gpu/product.h"
#include "ops/tiling/gpu/support.h"

namespace kiln::ops::attention {

namespace {

constexpr std::int64_t side = 16;
constexpr std::int64_t quad = 4;  // Neighbouring elements, which one access moves.
constexpr std::int64_t block_lines = side * quad;
static_assert(block_lines == invariant_step);

class SharedTiles final : public Tiles {
 public:
  SharedTiles(Kernel& k, DType type, std::int64_t own, std::int64_t slice, const Target& target,
              Expr first_column)
      : k_(k),
        type_(type),
        rows_{own, quad},
        slice_(slice),
        has_shuffles_(target.has(Target::Feature::shuffles)),
        is_invariant_(is_invariant(target)),
        first_column_(std::move(first_column)),
        x_(k.local_id.x),
        left_(k.shared("left", type, {1, side, rows_.pitch()})),
        right_(k.shared("right", type, {1, side, tile_for(slice).columns.pitch()})) {}

  std::vector<Expr> slots() const override { return {line(0), line(1), line(2), line(3)}; }
  Expr leads() const override { return x_ == 0; }

  std::vector<Expr> combine(Combine how, const std::vector<Expr>& values) const override {
    const bool adds = how == Combine::total;
    std::vector<Expr> results = values;
    if (has_shuffles_) {
      for (Expr& value : results) value = adds ? workgroup_sum(value, side) : workgroup_max(value, side);
      return results;
    }
    for (std::int64_t slot = 0; slot < quad; ++slot)
      left_(0, x_, line(slot)) = values[static_cast<std::size_t>(slot)];
    k_.barrier();
    const Array combined =
        k_.array("combined", type_, {quad}, adds ? 0 : -std::numeric_limits<double>::infinity());
    k_.for_("source", 0, side, [&](const Expr& x) {
      for (std::int64_t slot = 0; slot < quad; ++slot) {
        const Expr value = k_.let("value", left_(0, x, line(slot)));
        combined(slot) =
            adds ? combined(slot) + value : select(value > combined(slot), value, combined(slot));
      }
    });
    k_.barrier();
    for (std::size_t slot = 0; slot < results.size(); ++slot)
      results[slot] = k_.let("combined", combined(slot));
    return results;
  }

  Lines hold(const Lines& own) const override { return own; }

  Array dots(const Lines& own, const Lines& others, double factor) const override {
    const Array block = k_.array("block", type_, {quad, quad}, 0);
    k_.for_("first", 0, own.width, side, [&](const Expr& first) {
      const auto fetch = [&](const Lines& lines, std::int64_t count) {
        return fetched(lines, {count, side, quad, false, true},
                       [&](const Expr& row, const Expr& column) { return Dims{row, first + column}; });
      };
      const gpu::Transfer mine = fetch(own, rows_.lines), theirs = fetch(others, block_lines);
      mine.put(
          [&](const Expr& row, const Expr& column, const Expr& value) { left_(0, column, row) = value; });
      theirs.put(
          [&](const Expr& row, const Expr& column, const Expr& value) { right_(0, column, row) = value; });
      multiply({rows_, {block_lines, quad}, side}, block);
    });
    if (factor != 1) each(others.count, [&](const Cell& cell) { block.at(cell.at) *= factor; });
    return block;
  }

  void each(const Expr& /*others*/, const std::function<void(const Cell&)>& visit) const override {
    for (std::int64_t slot = 0; slot < quad; ++slot) {
      for (std::int64_t i = 0; i < quad; ++i)
        visit({static_cast<std::size_t>(slot), x_ * quad + i, {slot, i}});
    }
  }

  void add_in_order(const Array& block, const std::vector<Var>& sums) const override {
    if (!is_invariant_) return;
    for (const Var& sum : sums) sum = 0;
    k_.for_("turn", 0, quad, [&](const Expr& turn) {
      put_in_order(block, turn);
      k_.barrier();
      k_.if_(leads(), [&] {
        k_.for_("other", 0, side, [&](const Expr& j) {
          for (std::size_t slot = 0; slot < sums.size(); ++slot)
            sums[slot] += left_(0, j, line(static_cast<std::int64_t>(slot)));
        });
      });
      k_.barrier();
    });
  }

  Sums sums(std::int64_t width) const override {
    return {k_.array("sums", type_, {quad, tile_for(width).columns.own}, 0), width};
  }

  void accumulate(const Sums& sums, const Array& block, const Lines& others,
                  const Rescaling& factors) const override {
    if (is_invariant_) return accumulate_in_order(sums, block, others, factors);
    const gpu::Tile tile = tile_for(sums.width);
    for (std::size_t slot = 0; slot < factors.keep.size(); ++slot) {
      for (std::int64_t i = 0; i < tile.columns.own; ++i) sums.values(slot, i) *= factors.keep[slot];
    }
    // Each turn takes one cell of each line from every invocation.
    k_.for_("turn", 0, quad, [&](const Expr& turn) {
      for (std::int64_t slot = 0; slot < quad; ++slot) {
        Expr cell = block(slot, 0);
        for (std::int64_t i = 1; i < quad; ++i) cell = select(turn == i, block(slot, i), cell);
        left_(0, x_, line(slot)) = cell;
      }
      fetched(others, {side, tile.columns.lines, quad}, [&](const Expr& row, const Expr& column) {
        return Dims{row * quad + turn, first_column_ + column};
      }).put([&](const Expr& row, const Expr& column, const Expr& value) { right_(0, row, column) = value; });
      multiply(tile, sums.values);
    });
  }

  void store(const Sums& sums, const Expr& lines, const Finish& finish, const Put& put) const override {
    tile_for(sums.width)
        .each_sum(k_, cast(u32, 0), lines, first_column_, cast(u32, sums.width),
                  [&](std::int64_t slot, std::int64_t i, const Expr& row, const Expr& column) {
                    put(row, column, finish(static_cast<std::size_t>(slot), sums.values(slot, i)));
                  });
  }

 private:
  Expr line(std::int64_t slot) const { return rows_.line(k_.local_id.y, slot); }

  /// Puts 16 neighbouring cells of each line in `left_`.
  void put_in_order(const Array& block, const Expr& turn) const {
    k_.if_(x_ / quad == turn, [&] {
      for (std::int64_t i = 0; i < quad; ++i) {
        for (std::int64_t slot = 0; slot < quad; ++slot)
          left_(0, x_ % quad * quad + i, line(slot)) = block(slot, i);
      }
    });
  }

  void accumulate_in_order(const Sums& all, const Array& block, const Lines& others,
                           const Rescaling& factors) const {
    const gpu::Tile tile = tile_for(all.width);
    const Array added = sums(all.width).values;
    k_.for_("turn", 0, quad, [&](const Expr& turn) {
      put_in_order(block, turn);
      fetched(others, {side, tile.columns.lines, quad}, [&](const Expr& row, const Expr& column) {
        return Dims{turn * side + row, first_column_ + column};
      }).put([&](const Expr& row, const Expr& column, const Expr& value) { right_(0, row, column) = value; });
      multiply(tile, added);
    });
    for (std::int64_t slot = 0; slot < quad; ++slot) {
      for (std::int64_t i = 0; i < tile.columns.own; ++i)
        all.values(slot, i) =
            factors.joined(static_cast<std::size_t>(slot), all.values(slot, i), added(slot, i));
    }
  }

  /// That of the workgroup's slice of sums of this width.
  gpu::Tile tile_for(std::int64_t width) const {
    const std::int64_t columns = padded(std::min(width, slice_), side);
    return {rows_, {columns, columns / side}, side};
  }

  /// Starts to load a block, each element from its `place` among `lines`, or 0 if that is outside them.
  gpu::Transfer fetched(const Lines& lines, const gpu::Transfer::Block& block,
                        const std::function<Dims(const Expr& row, const Expr& column)>& place) const {
    gpu::Transfer transfer(k_, side * rows_.invocations(), type_, block);
    transfer.fetch([&](const Expr& row, const Expr& column) {
      const Dims at = place(row, column);
      return select(at[0] < lines.count && at[1] < lines.width, lines.load(at[0], at[1]), 0);
    });
    return transfer;
  }

  void multiply(const gpu::Tile& tile, const Array& result) const {
    k_.barrier();
    tile.multiply(k_, left_, right_, cast(u32, 0), quad, result);
    k_.barrier();
  }

  Kernel& k_;
  DType type_;
  gpu::Side rows_;
  std::int64_t slice_;
  bool has_shuffles_;  // Without them, each `workgroup_` operation would take several barriers.
  bool is_invariant_;
  Expr first_column_, x_;
  Array left_, right_;
};

}  // namespace

std::vector<Tiling> shared_tilings(const Target& target, DType type, std::int64_t widest) {
  std::vector<Tiling> all;
  for (const std::int64_t slice :
       {widest > block_lines && type != f64 ? 2 * block_lines : block_lines, block_lines}) {
    for (const std::int64_t own : {block_lines, block_lines / 2, block_lines / 4}) {
      const auto shared_bytes = side * (own + slice + 2 * quad) * static_cast<std::int64_t>(size_of(type));
      if (side * own / quad > target.max_invocations() || shared_bytes > target.max_shared_bytes()) continue;
      const auto make = [=](Kernel& k, const Expr& first_column) {
        return std::make_unique<SharedTiles>(k, type, own, slice, target, first_column);
      };
      all.push_back({{side, own / quad}, own, block_lines, slice, make, quad});
    }
  }
  return all;
}

}  // namespace kiln::ops::attention
