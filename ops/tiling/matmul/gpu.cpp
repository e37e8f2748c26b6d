// A workgroup computes one tile of the result, and each invocation keeps a part of that in registers. The
// operands pass through shared memory a slice of the depth at a time. There are two copies of a slice, so the
// next is loaded while one is multiplied, and a slice takes one barrier.

#include <algorithm>
#include <array>
#include <limits>

#include "ops/core/shapes.h"
#include "ops/tiling/gpu/elementwise.h"
#include "ops/tiling/gpu/support.h"
#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops::matmul {

namespace {

/// About as many multiprocessors as the largest cards have, and the invocations that keep one busy.
constexpr std::int64_t processors = 128;
constexpr std::int64_t busy_invocations = 256;
/// What a size that only a launch knows is taken to be.
constexpr std::int64_t likely_size = 4096;

/// One side of a tile.
struct Side {
  std::int64_t lines;
  std::int64_t own;  ///< The lines of one invocation.

  std::int64_t invocations() const { return lines / own; }
  /// An invocation's lines come in runs, each of which is one wide load.
  std::int64_t run() const { return std::min<std::int64_t>(own, 4); }
  /// Of a step in shared memory. The gap puts the steps of one line in different banks.
  std::int64_t pitch() const { return lines + 4; }
  Expr line(const Expr& invocation, std::int64_t number) const {
    return invocation * run() + (number / run() * run() * invocations() + number % run());
  }
};

struct Tile {
  Side rows;
  Side columns;
  std::int64_t slice;  ///< Steps of the depth.

  std::int64_t invocations() const { return rows.invocations() * columns.invocations(); }
};

constexpr auto tiles = std::to_array<Tile>({
    {{128, 8}, {128, 8}, 8},
    {{64, 8}, {128, 8}, 8},
    {{128, 8}, {64, 8}, 8},
    {{64, 8}, {64, 4}, 8},
    {{32, 4}, {128, 8}, 8},
    {{128, 8}, {32, 4}, 8},
    {{32, 4}, {64, 4}, 8},
    {{64, 4}, {32, 4}, 8},
    {{16, 4}, {128, 4}, 8},
    {{128, 4}, {16, 4}, 8},
    {{16, 2}, {64, 4}, 16},
    {{32, 2}, {32, 4}, 16},
    {{16, 2}, {16, 2}, 16},
});

/// The steps in one part of the depth, a multiple of the slice. A product with few tiles is cut into parts
/// that fill the card, as far as their sums stay small beside the operands. A long depth is always cut, since
/// some Vulkan drivers stop an invocation after 65,535 trips of its loops.
Expr part_depth(const Tile& tile, const Expr& batch, const Expr& rows, const Expr& columns,
                const Expr& depth) {
  constexpr std::int64_t shortest = 128;
  constexpr std::int64_t longest = 16'384;
  const Expr count = batch * ceil_div(rows, tile.rows.lines) * ceil_div(columns, tile.columns.lines);
  const Expr filling = processors * busy_invocations / tile.invocations() / max(count, 1);
  const Expr thrifty = depth / max(min(rows, columns), 1) * 2 + 2;
  const Expr parts = max(min(min(filling, thrifty), depth / shortest), 1);
  return ceil_div(min(max(ceil_div(depth, parts), 1), longest), tile.slice) * tile.slice;
}

/// The tile that a model of the card finishes first. The model counts, for a step, the multiply-adds and the
/// loads from shared and from global memory, on the multiprocessor that gets the most tiles.
Tile choose_tile(const Product& p, const Target& target) {
  const gpu::Capabilities capabilities = gpu::capabilities_of(target);
  const auto element = static_cast<std::int64_t>(size_of(p.type()));
  const std::int64_t batch = std::clamp<std::int64_t>(fixed(p.batch()).value_or(1), 1, likely_size);
  const auto size = [](const Expr& dim) {
    return std::clamp<std::int64_t>(fixed(dim).value_or(likely_size), 1, 1 << 14);
  };
  const std::int64_t rows = size(p.rows()), columns = size(p.columns());
  const std::int64_t depth = std::clamp<std::int64_t>(fixed(p.depth()).value_or(likely_size), 1, 1 << 24);
  Tile best = tiles.back();
  double least = std::numeric_limits<double>::infinity();
  for (const Tile& tile : tiles) {
    const std::int64_t sums = tile.rows.own * tile.columns.own;
    const std::int64_t shared = 2 * tile.slice * (tile.rows.pitch() + tile.columns.pitch()) * element;
    if (tile.invocations() > capabilities.workgroup || shared > capabilities.shared_bytes ||
        sums * element > 256)
      continue;
    const std::int64_t steps =
        *fixed(part_depth(tile, cast(u32, batch), cast(u32, rows), cast(u32, columns), cast(u32, depth)));
    const std::int64_t count = batch * ceil_div(rows, tile.rows.lines) *
                               ceil_div(columns, tile.columns.lines) * ceil_div(depth, steps);
    // With too few invocations, nothing hides their latencies.
    const std::int64_t invocations =
        std::max(ceil_div(count, processors) * tile.invocations(), busy_invocations * 3 / 4);
    const std::int64_t work = sums + tile.rows.own + tile.columns.own +
                              8 * (tile.rows.lines + tile.columns.lines) / tile.invocations();
    constexpr std::int64_t overhead = 32;  // Of starting and storing a tile, in steps.
    const double time = static_cast<double>(invocations * work) * static_cast<double>(steps + overhead);
    if (time >= least) continue;
    least = time;
    best = tile;
  }
  return best;
}

/// One operand's way through shared memory.
class Stream {
 public:
  Stream(Kernel& k, const Target& target, const Tile& tile, const Side& side, const Factor& factor,
         const Expr& batch, const Expr& first_line)
      : k_(k),
        side_(side),
        factor_(factor),
        matrix_(k.let("matrix", factor.pick(batch))),
        first_line_(first_line),
        slices_(k.shared("slices", factor.matrices.dtype(), {2, tile.slice, side.pitch()})),
        transfer_(k, tile.invocations(), factor.matrices.dtype(), block_of(target, tile)) {}

  /// Starts to load the slice that begins at this step. What lies outside the matrix is 0.
  void fetch(const Expr& first_step) const {
    transfer_.fetch([&](const Expr& row, const Expr& column) {
      const Expr line = first_line_ + (factor_.runs_along_depth ? row : column);
      const Expr step = first_step + (factor_.runs_along_depth ? column : row);
      return select(line < factor_.lines() && step < depth(), factor_.matrices.load({matrix_, line, step}),
                    0);
    });
  }

  void put(const Expr& copy) const {
    transfer_.put([&](const Expr& row, const Expr& column, const Expr& value) {
      slices_.at(factor_.runs_along_depth ? Dims{copy, column, row} : Dims{copy, row, column}) = value;
    });
  }

  /// An invocation's elements at one step.
  std::vector<Expr> read(const Expr& copy, const Expr& step, const Expr& invocation) const {
    std::vector<Expr> elements;
    elements.reserve(static_cast<std::size_t>(side_.own));
    for (std::int64_t i = 0; i < side_.own; ++i)
      elements.push_back(k_.let("element", slices_(copy, step, side_.line(invocation, i))));
    return elements;
  }

 private:
  const Expr& depth() const { return factor_.matrices.shape()[2]; }

  gpu::Transfer::Block block_of(const Target& target, const Tile& tile) const {
    const std::int64_t share = std::max<std::int64_t>(side_.lines * tile.slice / tile.invocations(), 1);
    const std::int64_t most = factor_.is_gathered ? 1 : std::min<std::int64_t>(share, 4);
    if (factor_.runs_along_depth) return {side_.lines, tile.slice, gpu::pack_width(target, depth(), most)};
    return {tile.slice, side_.lines, gpu::pack_width(target, factor_.lines(), most), true};
  }

  Kernel& k_;
  Side side_;
  const Factor& factor_;
  Expr matrix_;
  Expr first_line_;
  Array slices_;
  gpu::Transfer transfer_;
};

using Store = std::function<void(const Expr& row, const Expr& column, const Expr& sum)>;

class TileProduct {
 public:
  TileProduct(Kernel& k, const Target& target, const Product& product, const Tile& tile, const Expr& batch)
      : k_(k),
        product_(product),
        tile_(tile),
        unrolls_(target.kind() == Target::Kind::cuda),
        first_row_(k.let("first_row", k.group_id.y * tile.rows.lines)),
        first_column_(k.let("first_column", k.group_id.x * tile.columns.lines)),
        lhs_(k, target, tile, tile.rows, product.lhs, batch, first_row_),
        rhs_(k, target, tile, tile.columns, product.rhs, batch, first_column_),
        sums_(k.array("sums", product.type(), {tile.rows.own, tile.columns.own}, 0)) {}

  void accumulate(const Expr& first, const Expr& end) const {
    const auto fetch = [&](const Expr& step) {
      k_.if_(step < end, [&] {
        lhs_.fetch(step);
        rhs_.fetch(step);
      });
    };
    fetch(first);
    k_.for_("slice", first, end, tile_.slice, [&](const Expr& slice) {
      const Expr copy = k_.let("copy", slice / tile_.slice % 2);
      lhs_.put(copy);
      rhs_.put(copy);
      // After the barrier, ptxas would put a gather behind all the arithmetic that should hide it.
      fetch(k_.let("next", slice + tile_.slice));
      k_.barrier();
      const auto step = [&](const Expr& number) { add_outer_product(copy, number); };
      // A Vulkan driver unrolls as suits its device.
      unrolls_ ? k_.unroll_for("step", 0, tile_.slice, step) : k_.for_("step", 0, tile_.slice, step);
    });
  }

  void store(const Store& store) const {
    for (std::int64_t i = 0; i < tile_.rows.own; ++i) {
      const Expr row = k_.let("row", first_row_ + tile_.rows.line(k_.local_id.y, i));
      k_.if_(row < product_.rows(), [&] {
        for (std::int64_t j = 0; j < tile_.columns.own; ++j) {
          const Expr column = k_.let("column", first_column_ + tile_.columns.line(k_.local_id.x, j));
          k_.if_(column < product_.columns(), [&] { store(row, column, sums_(i, j)); });
        }
      });
    }
  }

 private:
  void add_outer_product(const Expr& copy, const Expr& step) const {
    const std::vector<Expr> left = lhs_.read(copy, step, k_.local_id.y);
    const std::vector<Expr> right = rhs_.read(copy, step, k_.local_id.x);
    for (std::size_t i = 0; i < left.size(); ++i) {
      for (std::size_t j = 0; j < right.size(); ++j) sums_(i, j) = fma(left[i], right[j], sums_(i, j));
    }
  }

  Kernel& k_;
  const Product& product_;
  Tile tile_;
  bool unrolls_;
  Expr first_row_;
  Expr first_column_;
  Stream lhs_;
  Stream rhs_;
  Array sums_;
};

/// Adds up `partial`, which is [parts, count], into the first `count` elements of `out`.
void add_parts(const OpCall& call, const Array& partial, const Sink& out) {
  const Expr& count = partial.shape()[1];
  const Sink flat = out.reshape({out.type().size()});
  const Sink first({out.dtype(), {count}}, [&](const Dims& at, const Expr& total) { flat.store(at, total); });
  gpu::reduce(call, {partial.shape(), {partial}, {}, unchanged}, {count}, first, Reducer::sum);
}

void multiply_by_tiles(const OpCall& call, const std::string& name, const Product& p) {
  Builder& b = call.builder();
  const Tile tile = choose_tile(p, call.target());
  const Expr steps = settled(b, "part_depth", part_depth(tile, p.batch(), p.rows(), p.columns(), p.depth()));
  const Expr parts = settled(b, "parts", max(ceil_div(p.depth(), steps), 1));
  // Where a launch finds that one part is enough, there are no partial sums, and nothing to add up.
  std::optional<Array> partial;
  std::optional<Sink> by_part;
  if (fixed(parts) != 1) {
    const Expr batch = settled(b, "batch_in_parts", p.batch() * min(parts - 1, 1));
    partial = b.scratch(name + "_parts", p.type(), {parts, product(Dims{batch, p.rows(), p.columns()})});
    by_part = Sink(*partial).reshape({parts, batch, p.rows(), p.columns()});
  }
  const Grid grid = {{tile.columns.invocations(), tile.rows.invocations()},
                     {ceil_div(p.columns(), tile.columns.lines), ceil_div(p.rows(), tile.rows.lines),
                      product(Dims{parts, p.batch()})}};
  b.kernel(name, grid, [&](Kernel& k) {
    const Expr batch = k.let("batch", k.group_id.z / parts);
    const Expr part = k.let("part", k.group_id.z % parts);
    const TileProduct sums(k, call.target(), p, tile, batch);
    const Expr first = k.let("first", part * steps);
    sums.accumulate(first, k.let("end", min(first + steps, p.depth())));
    const auto whole = [&] {
      sums.store([&](const Expr& row, const Expr& column, const Expr& sum) {
        p.out.store({batch, row, column}, sum);
      });
    };
    const auto in_parts = [&] {
      sums.store([&](const Expr& row, const Expr& column, const Expr& sum) {
        by_part->store({part, batch, row, column}, sum);
      });
    };
    if (fixed(parts)) return by_part ? in_parts() : whole();
    k.if_(parts == 1, whole, in_parts);
  });
  if (partial) add_parts(call, *partial, p.out);
}

/// With one row each element of the right side is used once, so memory is the limit and this is an
/// elementwise loop.
void multiply_one_row(const OpCall& call, const Product& p) {
  const bool across = p.rhs.runs_along_depth || fixed(p.columns()) == 1;
  const auto in_order = [&](const Expr& batch, const Expr& column, const Expr& step) {
    return across ? Dims{batch, column, step} : Dims{batch, step, column};
  };
  const Dims shape = in_order(p.batch(), p.columns(), p.depth());
  const View terms({p.type(), shape}, [&](const Dims& at) {
    const Expr& step = at[across ? 2 : 1];
    return p.lhs.load(at[0], cast(u32, 0), step) * p.rhs.load(at[0], at[across ? 1 : 2], step);
  });
  const Sink row({p.out.dtype(), {p.batch(), p.columns()}},
                 [&](const Dims& at, const Expr& sum) { p.out.store({at[0], cast(u32, 0), at[1]}, sum); });
  const Sink& out = fixed(p.rows()) ? p.out : row;
  gpu::reduce(call, {shape, {terms}, {}, unchanged}, in_order(p.batch(), p.columns(), cast(u32, 1)),
              out.reshape({out.type().size()}), Reducer::sum);
}

}  // namespace

void multiply_on_gpu(const OpCall& call, const std::string& name, const Product& p) {
  require_headroom(call, p.out.shape());
  require_headroom(call, {p.depth()});
  if (fixed(p.rows()) == 1) return multiply_one_row(call, p);
  if (fixed(p.columns()) == 1) return multiply_one_row(call, p.swapped());
  const auto by_tiles = [&](const Product& q) {
    multiply_by_tiles(call, name, q.runs_along_columns ? q : q.swapped());
  };
  if (fixed(p.rows()) || !fixed(p.columns()) || !fixed(p.depth())) return by_tiles(p);
  // Where only the rows are a name, these are a model's weights, which meet one row while it decodes.
  by_tiles(p.only_if(call.builder(), p.rows() != 1));
  multiply_one_row(call, p.only_if(call.builder(), p.rows() == 1));
}

}  // namespace kiln::ops::matmul
