// A workgroup is one vector, or one warp, which streams along the other side's lines and uses each element
// for all of its few own lines. A block has one cell of each own line in each lane.
//
// For invariance a step is longer, so a lane has several such cells, and works out their dot products alone.

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/library/attention/tiles.h"
#include "ops/tiling/product.h"

namespace kiln::ops::attention {

namespace {

struct RowShape {
  std::int64_t lines;
  std::int64_t lanes;
  std::int64_t run;   ///< Neighbouring columns that a lane takes together.
  std::int64_t held;  ///< Sums that fit in registers.
  std::int64_t slice;
  /// Without shuffles a `workgroup_` operation is several barriers, and some drivers compile many of those
  /// slowly.
  bool combines_in_loop;
  bool is_invariant;
  /// Whether `dots` first copies a step's lines, in the order in which a CPU's prefetcher follows them.
  bool copies;

  std::int64_t stride() const { return lanes * run; }
  std::int64_t step() const { return is_invariant ? invariant_step : lanes; }
};

class RowTiles final : public Tiles {
 public:
  RowTiles(Kernel& k, DType type, const RowShape& shape, Expr first_column)
      : k_(k), type_(type), shape_(shape), first_column_(std::move(first_column)), lane_(k.local_id.x) {}

  std::vector<Expr> slots() const override {
    std::vector<Expr> lines(static_cast<std::size_t>(shape_.lines));
    for (std::size_t slot = 0; slot < lines.size(); ++slot) lines[slot] = cast(u32, slot);
    return lines;
  }
  Expr leads() const override { return lane_ == 0; }

  std::vector<Expr> combine(Combine how, const std::vector<Expr>& values) const override {
    const auto one = [&](const Expr& x) {
      return k_.let("combined", how == Combine::total ? workgroup_sum(x) : workgroup_max(x));
    };
    std::vector<Expr> results(values.size());
    if (!shape_.combines_in_loop) {
      std::ranges::transform(values, results.begin(), one);
      return results;
    }
    const Array all = k_.array("all", type_, {values.size()}, 0);
    for (std::size_t i = 0; i < values.size(); ++i) all(i) = values[i];
    k_.for_("turn", 0, values.size(), [&](const Expr&) {
      const Expr combined = one(all(0));
      for (std::size_t i = 1; i < values.size(); ++i) all(i - 1) = all(i);
      all(values.size() - 1) = combined;
    });
    for (std::size_t i = 0; i < values.size(); ++i) results[i] = k_.let("combined", all(i));
    return results;
  }

  Lines hold(const Lines& own) const override {
    const Array copy = k_.shared("held", type_, {shape_.lines, padded(own.width, shape_.stride())});
    k_.for_("line", 0, shape_.lines, [&](const Expr& i) {
      k_.for_("first", 0, own.width, shape_.stride(), [&](const Expr& first) {
        const Dims values = run_of(own, min(i, own.count - 1), first);
        for (std::size_t e = 0; e < values.size(); ++e) copy(i, column(first) + e) = values[e];
      });
    });
    if (shape_.is_invariant) k_.barrier();
    return {own.count, own.width, [copy](const Expr& i, const Expr& c) -> Expr { return copy(i, c); }};
  }

  Array dots(const Lines& own, const Lines& others, double factor) const override {
    if (shape_.is_invariant) return dots_in_order(own, copied(others), factor);
    constexpr std::int64_t chains = 4;
    const std::int64_t together = shape_.lines > 2 ? 1 : chains / shape_.lines;
    const Array block = k_.array("block", type_, {shape_.lines}, 0);
    k_.for_("others", 0, others.count, together, [&](const Expr& j) {
      const Array parts = k_.array("parts", type_, {together, shape_.lines}, 0);
      each_stride(own.width, [&](const Expr& first) {
        for (std::int64_t n = 0; n < together; ++n) {
          const Dims values = run_of(others, min(j + n, others.count - 1), first);
          for (std::int64_t slot = 0; slot < shape_.lines; ++slot) {
            for (std::size_t e = 0; e < values.size(); ++e)
              parts(n, slot) = fma(values[e], own.load(slot, column(first) + e), parts(n, slot));
          }
        }
      });
      const auto lines = static_cast<std::size_t>(shape_.lines);
      std::vector<Expr> products(static_cast<std::size_t>(together) * lines);
      for (std::size_t i = 0; i < products.size(); ++i)
        products[i] = k_.let("part", parts(i / lines, i % lines));
      products = combine(Combine::total, products);
      for (std::size_t i = 0; i < products.size(); ++i)
        block(i % lines) = select(lane_ == j + i / lines, products[i], block(i % lines));
    });
    if (factor != 1) each(others.count, [&](const Cell& cell) { block.at(cell.at) *= factor; });
    return block;
  }

  void each(const Expr& /*others*/, const std::function<void(const Cell&)>& visit) const override {
    each_turn([&](const Expr& other, const Expr& first) {
      for (std::int64_t slot = 0; slot < shape_.lines; ++slot)
        visit({static_cast<std::size_t>(slot), other, {first + slot}});
    });
  }

  void add_in_order(const Array& block, const std::vector<Var>& sums) const override {
    if (!shape_.is_invariant) return;
    const Array terms = published(block);
    for (const Var& sum : sums) sum = 0;
    k_.if_(leads(), [&] {
      // These are the same in all lanes, so a CPU adds them as scalars.
      const Array totals = k_.array("totals", type_, {shape_.lines}, 0);
      for_in_runs(k_, cast(u32, 0), cast(u32, shape_.step()), 8, [&](const Expr& j) {
        for (std::int64_t slot = 0; slot < shape_.lines; ++slot) totals(slot) += terms(slot, j);
      });
      for (std::size_t slot = 0; slot < sums.size(); ++slot) sums[slot] = totals(slot);
    });
    k_.barrier();
  }

  Sums sums(std::int64_t width) const override {
    return {k_.array("sums", type_, {shape_.lines, strides_of(width) * shape_.run}, 0), width};
  }

  void accumulate(const Sums& sums, const Array& block, const Lines& others,
                  const Rescaling& factors) const override {
    const Array weights = published(block);
    // Wider vectors leave registers for only one own line, if the others are to be read in order.
    const std::int64_t together = shape_.copies ? 1 : shape_.lines;
    const std::int64_t strides = strides_of(sums.width);
    const std::int64_t fitting = std::max<std::int64_t>(shape_.held / (together * shape_.run), 1);
    for (std::int64_t top = 0; top < shape_.lines; top += together) {
      for (std::int64_t first = 0; first < strides; first += fitting) {
        const std::int64_t count = std::min(fitting, strides - first);
        const RegisterTile tile(k_, {together, count * shape_.run, shape_.lanes}, type_);
        k_.for_("other", 0, others.count, [&](const Expr& j) {
          Dims values;
          for (std::int64_t n = first; n < first + count; ++n) {
            for (const Expr& value : run_of(others, j, first_column_ + n * shape_.stride()))
              values.push_back(value);
          }
          tile.accumulate([&](std::int64_t slot) -> Expr { return weights(top + slot, j); },
                          [&](std::int64_t i) { return values[static_cast<std::size_t>(i)]; });
        });
        tile.each([&](std::int64_t slot, std::int64_t i, const Expr& added) {
          const Dims at = {top + slot, first * shape_.run + i};
          sums.values.at(at) =
              factors.joined(static_cast<std::size_t>(top + slot), sums.values.at(at), added);
        });
      }
    }
    k_.barrier();
  }

  void store(const Sums& sums, const Expr& lines, const Finish& finish, const Put& put) const override {
    for (std::int64_t slot = 0; slot < shape_.lines; ++slot) {
      k_.if_(slot < lines, [&] {
        for (std::int64_t n = 0; n < strides_of(sums.width); ++n) {
          inside(first_column_ + n * shape_.stride(), sums.width, [&](std::int64_t e, const Expr& at) {
            put(cast(u32, slot), at,
                finish(static_cast<std::size_t>(slot), sums.values(slot, n * shape_.run + e)));
          });
        }
      });
    }
  }

 private:
  /// Visits this lane's other lines, each with the place in a block of its first cell.
  void each_turn(const std::function<void(const Expr& other, const Expr& first)>& visit) const {
    if (shape_.step() == shape_.lanes) return visit(lane_, cast(u32, 0));
    k_.for_("turn", 0, shape_.step() / shape_.lanes, [&](const Expr& turn) {
      visit(k_.let("other", turn * shape_.lanes + lane_), turn * shape_.lines);
    });
  }

  /// All lanes' cells, in shared memory. A barrier must follow the reads.
  Array published(const Array& block) const {
    const Array weights = k_.shared("weights", type_, {shape_.lines, shape_.step()});
    each(cast(u32, shape_.step()),
         [&](const Cell& cell) { weights(cell.slot, cell.other) = block.at(cell.at); });
    k_.barrier();
    return weights;
  }

  Lines copied(const Lines& others) const {
    if (!shape_.copies) return others;
    const Array copy = k_.shared("fetched", type_, {shape_.step(), padded(others.width, shape_.stride())});
    k_.for_("line", 0, others.count, [&](const Expr& j) {
      each_stride(others.width,
                  [&](const Expr& first) { copy(j, column(first)) = run_of(others, j, first)[0]; });
    });
    k_.barrier();
    return {others.count, others.width, [copy](const Expr& j, const Expr& c) -> Expr { return copy(j, c); }};
  }

  /// Each lane loads runs of its own line, which a CPU transposes in registers.
  Array dots_in_order(const Lines& own, const Lines& others, double factor) const {
    const Array block = k_.array("block", type_, {shape_.step() / shape_.lanes * shape_.lines}, 0);
    each_turn([&](const Expr& other, const Expr& first) {
      const Expr line = k_.let("line", min(other, others.count - 1));
      const RegisterTile tile(k_, {shape_.lines, 1, shape_.lanes}, type_);
      for_in_runs(k_, cast(u32, 0), cast(u32, own.width), 4, [&](const Expr& c) {
        tile.accumulate([&](std::int64_t slot) { return own.load(slot, c); },
                        [&](std::int64_t) { return others.load(line, c); });
      });
      tile.each(
          [&](std::int64_t slot, std::int64_t, const Expr& sum) { block(first + slot) = sum * factor; });
    });
    return block;
  }

  /// This lane's first column, in the stride that starts at `first`.
  Expr column(const Expr& first) const { return first + lane_ * shape_.run; }

  std::int64_t strides_of(std::int64_t width) const {
    return padded(std::min(width, shape_.slice), shape_.stride()) / shape_.stride();
  }

  void each_stride(std::int64_t width, const Kernel::LoopBody& visit) const {
    constexpr std::int64_t max_unrolled = 8;
    if (width > max_unrolled * shape_.stride()) return k_.for_("first", 0, width, shape_.stride(), visit);
    for (std::int64_t first = 0; first < width; first += shape_.stride()) visit(cast(u32, first));
  }

  /// Visits those of this lane's columns that exist: under one test where it can.
  void inside(const Expr& first, std::int64_t width,
              const std::function<void(std::int64_t number, const Expr& column)>& visit) const {
    const std::int64_t together = width % shape_.run == 0 ? shape_.run : 1;
    for (std::int64_t run = 0; run < shape_.run; run += together) {
      k_.if_(column(first) + (run + together - 1) < width, [&] {
        for (std::int64_t e = run; e < run + together; ++e) visit(e, column(first) + e);
      });
    }
  }

  /// This lane's elements of a stride, with 0 for those past the line's end.
  Dims run_of(const Lines& lines, const Expr& line, const Expr& first) const {
    const Array values = k_.array("run", type_, {shape_.run}, 0);
    inside(first, lines.width, [&](std::int64_t e, const Expr& at) { values(e) = lines.load(line, at); });
    Dims result(static_cast<std::size_t>(shape_.run));
    for (std::size_t e = 0; e < result.size(); ++e) result[e] = k_.let("element", values(e));
    return result;
  }

  Kernel& k_;
  DType type_;
  RowShape shape_;
  Expr first_column_, lane_;
};

}  // namespace

Tiling row_tiling(const Target& target, DType type, std::int64_t widest, std::int64_t lines) {
  constexpr std::int64_t held_bytes = 8 << 10;
  constexpr std::int64_t gpu_sums = 32;
  constexpr std::int64_t max_copied = 256;
  // Two vectors have enough chains to hide their latency, and still fit the registers.
  const std::int64_t vectors = is_invariant(target) && !is_simt(target) ? 2 : 1;
  const std::int64_t lanes = simd_lanes(target) * vectors;
  const std::int64_t line_bytes = padded(widest, 1) * static_cast<std::int64_t>(size_of(type));
  const std::int64_t max_lines = std::clamp<std::int64_t>(held_bytes / line_bytes, 1, 4);
  const std::int64_t own = ceil_div(padded(lines, 1), ceil_div(padded(lines, 1), max_lines));
  const std::int64_t run = !is_simt(target) || widest <= lanes ? 1 : widest <= 2 * lanes ? 2 : 4;
  const std::int64_t held =
      is_simt(target) ? gpu_sums : target.vector_registers() / (type == f64 ? 4 : 2) / vectors;
  const RowShape shape = {own,
                          lanes,
                          run,
                          held,
                          256,
                          is_simt(target) && !target.has(Target::Feature::shuffles),
                          is_invariant(target),
                          vectors > 1 && widest <= max_copied};
  return {{lanes}, own, shape.step(), shape.slice, [=](Kernel& k, const Expr& first_column) {
            return std::make_unique<RowTiles>(k, type, shape, first_column);
          }};
}

}  // namespace kiln::ops::attention
