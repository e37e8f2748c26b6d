// A workgroup is 16 by 16. An invocation holds 4 by 4 cells of a block, and a part of the sums of the same
// four own lines, all in registers. The operands of both products pass through two arrays of shared memory,
// 16 terms at a time, so that their size does not depend on the width of the lines.

#include <algorithm>
#include <limits>

#include "ops/library/attention/tiles.h"

namespace kiln::ops::attention {

namespace {

constexpr std::int64_t side = 16;
constexpr std::int64_t quad = 4;  // Neighbouring elements, which one access moves.
constexpr std::int64_t block_lines = side * quad;

class SharedTiles final : public Tiles {
 public:
  // The arrays' rows are padded to spread a column over the banks.
  SharedTiles(Kernel& k, DType type, std::int64_t slice, bool has_shuffles, Expr first_column)
      : k_(k),
        type_(type),
        slice_(slice),
        has_shuffles_(has_shuffles),
        first_column_(std::move(first_column)),
        x_(k.local_id.x),
        y_(k.local_id.y),
        left_(k.shared("left", type, {side, block_lines + quad})),
        right_(k.shared("right", type, {side, slice + quad})) {}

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
      left_(x_, line(slot)) = values[static_cast<std::size_t>(slot)];
    k_.barrier();
    const Array combined =
        k_.array("combined", type_, {quad}, adds ? 0 : -std::numeric_limits<double>::infinity());
    k_.for_("source", 0, side, [&](const Expr& x) {
      for (std::int64_t slot = 0; slot < quad; ++slot) {
        const Expr value = k_.let("value", left_(x, line(slot)));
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
      const Expr row = k_.let("row", k_.local_index / quad);
      const Expr column = k_.let("column", k_.local_index % quad * quad);
      const Array mine = four(own, row, first + column);
      const Array theirs = four(others, row, first + column);
      for (std::int64_t i = 0; i < quad; ++i) {
        left_(column + i, row) = mine(i);
        right_(column + i, row) = theirs(i);
      }
      multiply(block, quad);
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

  Sums sums(std::int64_t width) const override {
    return {k_.array("sums", type_, {quad, share_of(width)}, 0), width};
  }

  void accumulate(const Sums& sums, const Array& block, const Lines& others,
                  const std::vector<Expr>& keep) const override {
    const std::int64_t share = share_of(sums.width);
    for (std::size_t slot = 0; slot < keep.size(); ++slot) {
      for (std::int64_t i = 0; i < share; ++i) sums.values(slot, i) *= keep[slot];
    }
    // Each turn takes one cell of each line from every invocation.
    k_.for_("turn", 0, quad, [&](const Expr& turn) {
      for (std::int64_t slot = 0; slot < quad; ++slot) {
        Expr cell = block(slot, 0);
        for (std::int64_t i = 1; i < quad; ++i) cell = select(turn == i, block(slot, i), cell);
        left_(x_, line(slot)) = cell;
      }
      for (std::int64_t first = 0; first < share * side; first += block_lines) {
        const Expr column = x_ * quad + first;
        const Array theirs = four(others, y_ * quad + turn, first_column_ + column);
        for (std::int64_t i = 0; i < quad; ++i) right_(y_, column + i) = theirs(i);
      }
      multiply(sums.values, share);
    });
  }

  void store(const Sums& sums, const Expr& lines, const Finish& finish, const Put& put) const override {
    const std::int64_t share = share_of(sums.width);
    for (std::int64_t slot = 0; slot < quad; ++slot) {
      for (std::int64_t first = 0; first < share; first += quad) {
        const std::int64_t count = std::min(quad, share - first);
        inside(line(slot) < lines, first_column_ + column_of(first, share), count, sums.width,
               [&](std::int64_t i, const Expr& column) {
                 put(line(slot), column,
                     finish(static_cast<std::size_t>(slot), sums.values(slot, first + i)));
               });
      }
    }
  }

 private:
  Expr line(std::int64_t slot) const { return y_ * quad + slot; }

  /// How many columns of sums an invocation has.
  std::int64_t share_of(std::int64_t width) const { return padded(std::min(width, slice_), side) / side; }

  /// They come in runs of four, and then one shorter run.
  Expr column_of(std::int64_t number, std::int64_t share) const {
    const std::int64_t run = number / quad * quad;
    return x_ * std::min(quad, share - run) + (run * side + number % quad);
  }

  /// Visits those of `count` columns, from a multiple of `count`, that exist: under one test where it can.
  void inside(const Expr& condition, const Expr& first, std::int64_t count, std::int64_t width,
              const std::function<void(std::int64_t number, const Expr& column)>& visit) const {
    const std::int64_t together = count != 3 && width % count == 0 ? count : 1;
    for (std::int64_t run = 0; run < count; run += together) {
      k_.if_(condition && first + (run + together - 1) < width, [&] {
        for (std::int64_t i = run; i < run + together; ++i) visit(i, first + i);
      });
    }
  }

  /// Four neighbouring elements, with 0 for those outside the lines.
  Array four(const Lines& lines, const Expr& row, const Expr& first) const {
    const Array values = k_.array("four", type_, {quad}, 0);
    inside(row < lines.count, first, quad, lines.width,
           [&](std::int64_t i, const Expr& column) { values(i) = lines.load(row, column); });
    return values;
  }

  /// Adds the product of the two shared arrays to `result`, which is 4 by `share`.
  void multiply(const Array& result, std::int64_t share) const {
    k_.barrier();
    k_.for_("terms", 0, side, quad, [&](const Expr& first) {
      k_.unroll_for("term", 0, quad, [&](const Expr& term) {
        Dims left;
        Dims right;
        for (std::int64_t slot = 0; slot < quad; ++slot)
          left.push_back(k_.let("left", left_(first + term, line(slot))));
        for (std::int64_t i = 0; i < share; ++i)
          right.push_back(k_.let("right", right_(first + term, column_of(i, share))));
        for (std::size_t slot = 0; slot < left.size(); ++slot) {
          for (std::size_t i = 0; i < right.size(); ++i)
            result(slot, i) = fma(left[slot], right[i], result(slot, i));
        }
      });
    });
    k_.barrier();
  }

  Kernel& k_;
  DType type_;
  std::int64_t slice_;
  bool has_shuffles_;  // Without them, each `workgroup_` operation would take several barriers.
  Expr first_column_, x_, y_;
  Array left_, right_;
};

}  // namespace

Tiling shared_tiling(const Target& target, DType type, std::int64_t widest) {
  const std::int64_t slice = widest > block_lines && type != f64 ? 2 * block_lines : block_lines;
  return {{side, side}, block_lines, block_lines, slice, [=](Kernel& k, const Expr& first_column) {
            return std::make_unique<SharedTiles>(k, type, slice, target.kind() == Target::Kind::cuda,
                                                 first_column);
          }};
}

}  // namespace kiln::ops::attention
