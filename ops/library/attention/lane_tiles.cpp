// Own lines lie across the lanes, in every array. Both products then multiply whole vectors by single
// elements of the other side, which is read where it lies, whatever its width.

#include <algorithm>
#include <numeric>

#include "ops/library/attention/tiles.h"
#include "ops/tiling/product.h"

namespace kiln::ops::attention {

namespace {

/// Columns that are transposed at a time.
constexpr std::int64_t band_columns = 64;

class LaneTiles final : public Tiles {
 public:
  LaneTiles(Kernel& k, DType type, const TileShape& shape, std::int64_t step)
      : k_(k),
        type_(type),
        shape_(shape),
        step_(step),
        lane_(k.local_id.x),
        plain_(k.shared("plain", type, {shape.width(), band_columns})) {}

  std::vector<Expr> slots() const override {
    std::vector<Expr> lines(static_cast<std::size_t>(shape_.columns));
    for (std::size_t slot = 0; slot < lines.size(); ++slot)
      lines[slot] = line(static_cast<std::int64_t>(slot));
    return lines;
  }
  Expr leads() const override { return true; }
  std::vector<Expr> combine(Combine /*how*/, const std::vector<Expr>& values) const override {
    return values;
  }

  Lines hold(const Lines& own) const override {
    return {own.count, own.width, transposed(own.load, own.count, cast(u32, own.width), own.width)};
  }

  Lines fetch(const Lines& others) const override {
    constexpr std::int64_t max_copied = 1 << 15;  // More might not fit shared memory.
    if (others.is_plain || step_ * others.width > max_copied) return others;
    const Array copy = k_.shared("fetched", type_, {step_, padded(others.width, shape_.lanes)});
    k_.barrier();
    k_.for_("line", 0, others.count, [&](const Expr& j) {
      along(cast(u32, others.width), [&](const Expr& column) { copy(j, column) = others.load(j, column); });
    });
    k_.barrier();
    return {others.count, others.width, [copy](const Expr& j, const Expr& c) -> Expr { return copy(j, c); }};
  }

  Reader spread(const Reader& matrix, const Expr& own, const Expr& others) const override {
    return transposed(matrix, own, others, step_);
  }

  Array dots(const Lines& own, const Lines& others, double factor) const override {
    const Array block = k_.shared("block", type_, {step_, shape_.width()});
    const std::int64_t unrolled = std::gcd(own.width, 4);
    k_.for_("first", 0, others.count, shape_.rows, [&](const Expr& first) {
      const Dims rows = lines_from(k_, first, shape_.rows, others.count);
      const RegisterTile tile(k_, shape_, type_);
      k_.for_("column", 0, own.width, unrolled, [&](const Expr& start) {
        for (std::int64_t i = 0; i < unrolled; ++i) {
          const Expr column = start + i;
          tile.accumulate(
              [&](std::int64_t row) { return others.load(rows[static_cast<std::size_t>(row)], column); },
              [&](std::int64_t slot) { return own.load(line(slot), column); });
        }
      });
      each_of_tile([&](std::int64_t row, std::int64_t slot) {
        block(first + row, line(slot)) = factor == 1 ? tile.at(row, slot) : tile.at(row, slot) * factor;
      });
    });
    return block;
  }

  void each(const Expr& others, const std::function<void(const Cell&)>& visit) const override {
    k_.for_("other", 0, others, [&](const Expr& j) {
      for (std::int64_t slot = 0; slot < shape_.columns; ++slot)
        visit({static_cast<std::size_t>(slot), j, {j, line(slot)}});
    });
  }

  Sums sums(std::int64_t width) const override {
    const std::int64_t columns = padded(padded(width, shape_.rows), shape_.lanes);
    const Array values = k_.shared("sums", type_, {columns, shape_.width()});
    each(cast(u32, columns), [&](const Cell& cell) { values.at(cell.at) = 0; });
    return {values, width};
  }

  // A step's terms are added up before they join the rest, which keeps a long sum accurate.
  void accumulate(const Sums& sums, const Array& block, const Lines& others,
                  const Rescaling& factors) const override {
    if (sums.width == 0) return;
    k_.for_("first", 0, sums.width, shape_.rows, [&](const Expr& first) {
      const RegisterTile tile(k_, shape_, type_);
      k_.for_("other", 0, others.count, [&](const Expr& j) {
        tile.accumulate([&](std::int64_t row) { return others.load(j, min(first + row, sums.width - 1)); },
                        [&](std::int64_t slot) -> Expr { return block(j, line(slot)); });
      });
      each_of_tile([&](std::int64_t row, std::int64_t slot) {
        const Dims at = {first + row, line(slot)};
        sums.values.at(at) =
            factors.joined(static_cast<std::size_t>(slot), sums.values.at(at), tile.at(row, slot));
      });
    });
  }

  void store(const Sums& sums, const Expr& lines, const Finish& finish, const Put& put) const override {
    each(cast(u32, sums.width),
         [&](const Cell& cell) { sums.values.at(cell.at) = finish(cell.slot, sums.values.at(cell.at)); });
    each_band(cast(u32, sums.width), [&](const Expr& first, const Expr& count) {
      turn(
          count, lines, [&](const Expr& c, const Expr& i) -> Expr { return sums.values(first + c, i); },
          [&](const Expr& i, const Expr& c, const Expr& value) { plain_(i, c) = value; });
      k_.for_("line", 0, lines,
              [&](const Expr& i) { along(count, [&](const Expr& c) { put(i, first + c, plain_(i, c)); }); });
    });
  }

 private:
  Expr line(std::int64_t slot) const { return lane_ + slot * shape_.lanes; }

  void each_of_tile(const std::function<void(std::int64_t row, std::int64_t slot)>& visit) const {
    for (std::int64_t row = 0; row < shape_.rows; ++row) {
      for (std::int64_t slot = 0; slot < shape_.columns; ++slot) visit(row, slot);
    }
  }

  /// Deals columns out to the lanes.
  void along(const Expr& columns, const Kernel::LoopBody& visit) const {
    k_.for_("columns", 0, columns, shape_.lanes,
            [&](const Expr& first) { k_.if_(first + lane_ < columns, [&] { visit(first + lane_); }); });
  }

  /// Cuts columns into pieces that fit `plain_`.
  void each_band(const Expr& columns,
                 const std::function<void(const Expr& first, const Expr& count)>& visit) const {
    k_.for_("band", 0, columns, band_columns,
            [&](const Expr& first) { visit(first, k_.let("count", min(columns - first, band_columns))); });
  }

  /// Transposes, in whole vectors. Each lane loads a short run of its row: longer ones only compile slower.
  void turn(const Expr& rows, const Expr& columns, const Reader& from, const Put& to) const {
    k_.barrier();
    k_.for_("rows", 0, rows, shape_.lanes, [&](const Expr& first_row) {
      const std::int64_t length = std::min<std::int64_t>(4, shape_.lanes);
      k_.for_("columns", 0, columns, length, [&](const Expr& first) {
        const Expr row = k_.let("row", first_row + lane_);
        Dims run;
        for (std::int64_t i = 0; i < length; ++i) run.push_back(k_.let("element", from(row, first + i)));
        for (std::size_t i = 0; i < run.size(); ++i) to(first + i, row, run[i]);
      });
    });
    k_.barrier();
  }

  /// A copy with the lines across the lanes, the last one repeated to fill them. It is made by way of a
  /// plain copy, whose stride is a constant.
  Reader transposed(const Reader& from, const Expr& lines, const Expr& columns, std::int64_t capacity) const {
    const Array by_column = k_.shared("turned", type_, {padded(capacity, shape_.lanes), shape_.width()});
    each_band(columns, [&](const Expr& first, const Expr& count) {
      k_.for_("line", 0, shape_.width(), [&](const Expr& i) {
        const Expr source = k_.let("source", min(i, lines - 1));
        k_.for_("columns", 0, count, shape_.lanes, [&](const Expr& start) {
          const Expr c = k_.let("column", start + lane_);
          plain_(i, c) = select(c < count, from(source, first + c), 0);
        });
      });
      turn(
          cast(u32, shape_.width()), count,
          [&](const Expr& i, const Expr& c) -> Expr { return plain_(i, c); },
          [&](const Expr& c, const Expr& i, const Expr& value) { by_column(first + c, i) = value; });
    });
    return [by_column](const Expr& i, const Expr& column) -> Expr { return by_column(column, i); };
  }

  Kernel& k_;
  DType type_;
  TileShape shape_;
  std::int64_t step_;
  Expr lane_;
  Array plain_;  // Some columns of the own lines, on their way in or out.
};

}  // namespace

std::vector<Tiling> lane_tilings(const Target& target, DType type, std::int64_t widest, std::int64_t lines) {
  constexpr std::int64_t narrow = 64;  // Up to this, a longer step's operands stay in the first cache.
  constexpr std::int64_t wide = 512;   // Past this, smaller blocks keep within the limit on shared memory.
  const std::int64_t lanes = std::max(target.vector_lanes() / (type == f64 ? 2 : 1), 1);
  const bool few_registers = target.vector_registers() < 32;
  // A wider tile would waste more of the blocks that a causal mask cuts.
  const std::int64_t max_slots = widest > wide ? 1 : few_registers ? 3 : 2;
  const std::int64_t vectors = ceil_div(std::max<std::int64_t>(lines, 1), lanes);
  const std::int64_t slots = ceil_div(vectors, ceil_div(vectors, max_slots));
  const std::int64_t usual_step = widest > wide ? 16 : widest > narrow ? 64 : 128;
  std::vector<TileShape> shapes = {{slots > 1 && few_registers ? 4 : 8, slots, lanes}};
  for (std::int64_t each = 1; each <= std::min<std::int64_t>(vectors, widest > wide ? 1 : 3); ++each)
    shapes.insert(shapes.end(), {{4, each, lanes}, {8, each, lanes}});
  std::vector<Tiling> all;
  for (const std::int64_t step :
       is_invariant(target) ? std::vector{invariant_step} : std::vector{usual_step, usual_step / 2}) {
    for (const TileShape& shape : shapes) {
      const auto make = [=](Kernel& k, const Expr&) {
        return std::make_unique<LaneTiles>(k, type, shape, step);
      };
      all.push_back({{lanes}, shape.width(), step, padded(widest, 1), make, shape.rows});
    }
  }
  return all;
}

}  // namespace kiln::ops::attention
