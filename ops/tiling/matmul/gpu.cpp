// A workgroup computes one tile of the result, and each invocation keeps a part of that in registers. The
// operands pass through shared memory a slice of the depth at a time. There are two copies of a slice, so the
// next is loaded while one is multiplied, and a slice takes one barrier.

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/tuning.h"
#include "ops/tiling/gpu/elementwise.h"
#include "ops/tiling/gpu/product.h"
#include "ops/tiling/gpu/support.h"
#include "ops/tiling/matmul/gpu.h"
#include "ops/tiling/split_k.h"

namespace kiln::ops::matmul {

namespace {

using gpu::Side;
using gpu::Tile;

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

struct Tiling {
  Tile tile;
  std::int64_t fill = busy_invocations;

  Blocking blocking() const {
    return {tile.rows.lines,
            tile.columns.lines,
            tile.slice,
            {tile.columns.invocations(), tile.rows.invocations()},
            fill};
  }
  std::string config() const {
    return fmt::format("tile={}x{}x{},per_thread={}x{},fill={}", tile.rows.lines, tile.columns.lines,
                       tile.slice, tile.rows.own, tile.columns.own, fill);
  }
};

/// The steps in one part of split-K, a multiple of the slice. A product with few tiles is cut into parts
/// that fill the card, as far as their sums stay small beside the operands. A long depth is always cut, since
/// some Vulkan drivers stop an invocation after 65,535 trips of its loops.
Expr part_depth(const Target& target, const Blocking& tile, const Expr& batch, const Expr& rows,
                const Expr& columns, const Expr& depth) {
  constexpr std::int64_t shortest = 128;
  constexpr std::int64_t longest = 16'384;
  if (is_invariant(target)) return ceil_div(max(depth, 1), tile.slice) * tile.slice;
  const Expr count = batch * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
  const Expr filling = target.cores() * tile.fill / tile.invocations() / max(count, 1);
  const Expr thrifty = depth / max(min(rows, columns), 1) * 2 + 2;
  const Expr parts = max(min(min(filling, thrifty), depth / shortest), 1);
  return ceil_div(min(max(ceil_div(depth, parts), 1), longest), tile.slice) * tile.slice;
}

/// The tiles in the order in which a model of the card finishes them, and the first few with more or less
/// split-K. The model counts, for a step, the multiply-adds and the loads from shared and from global memory,
/// on the multiprocessor that gets the most tiles.
std::vector<Tiling> candidates(const Target& target, const Product& p, const Extents& e) {
  const auto element = static_cast<std::int64_t>(size_of(p.type()));
  std::multimap<double, Tile> by_time;
  for (const Tile& tile : tiles) {
    const std::int64_t sums = tile.rows.own * tile.columns.own;
    const std::int64_t shared = 2 * tile.slice * (tile.rows.pitch() + tile.columns.pitch()) * element;
    if (tile.invocations() > target.max_invocations() || shared > target.max_shared_bytes() ||
        sums * element > 256)
      continue;
    const std::int64_t work = sums + tile.rows.own + tile.columns.own +
                              8 * (tile.rows.lines + tile.columns.lines) / tile.invocations();
    by_time.emplace(invocation_steps(target, Tiling{tile}.blocking(), e) * static_cast<double>(work), tile);
  }
  std::vector<Tiling> all;
  for (const auto& [time, tile] : by_time) all.push_back({tile});
  for (std::size_t i = 0; i < std::min<std::size_t>(by_time.size(), 3) && !is_invariant(target); ++i)
    all.insert(all.end(), {{all[i].tile, 4 * busy_invocations}, {all[i].tile, 0}});
  return all;
}

/// One operand's way through shared memory.
class Stream {
 public:
  Stream(Kernel& k, const Target& target, const Tile& tile, const Side& side, const Factor& factor,
         const Expr& batch, const Expr& first_line)
      : side_(side),
        factor_(factor),
        matrix_(k.let("matrix", factor.pick(batch))),
        first_line_(first_line),
        slices_(k.shared("slices", factor.matrices.dtype(),
                         {2, tile.slice, has_gaps() ? side.pitch() : side.lines})),
        transfer_(k, tile.invocations(), factor.matrices.dtype(), block_of(target, tile)) {}

  /// Starts to load the slice that begins at this step. What lies outside the matrix is `zero`.
  void fetch(const Expr& first_step, double zero) const {
    transfer_.fetch([&](const Expr& row, const Expr& column) {
      const Expr line = first_line_ + (factor_.runs_along_depth ? row : column);
      const Expr step = first_step + (factor_.runs_along_depth ? column : row);
      return select(line < factor_.lines() && step < depth(), factor_.matrices.load({matrix_, line, step}),
                    zero);
    });
  }

  void put(const Expr& copy) const {
    transfer_.put([&](const Expr& row, const Expr& column, const Expr& value) {
      slices_.at(factor_.runs_along_depth ? Dims{copy, column, row} : Dims{copy, row, column}) = value;
    });
  }

  const Array& slices() const { return slices_; }

 private:
  /// Where eight lanes store several whole steps together, a gap would only put them in each other's banks.
  bool has_gaps() const { return factor_.runs_along_depth || side_.lines >= 32; }
  const Expr& depth() const { return factor_.matrices.shape()[2]; }

  gpu::Transfer::Block block_of(const Target& target, const Tile& tile) const {
    const std::int64_t share = std::max<std::int64_t>(side_.lines * tile.slice / tile.invocations(), 1);
    const std::int64_t most = factor_.is_gathered ? 1 : std::min<std::int64_t>(share, 4);
    if (factor_.runs_along_depth)
      return {side_.lines, tile.slice, gpu::pack_width(target, depth(), most), false, true};
    return {tile.slice, side_.lines, gpu::pack_width(target, factor_.lines(), most), side_.lines >= 32};
  }

  Side side_;
  const Factor& factor_;
  Expr matrix_;
  Expr first_line_;
  Array slices_;
  gpu::Transfer transfer_;
};

void multiply_by_tiles(const OpCall& call, const std::string& name, const Product& p) {
  const Target& target = call.target();
  const Extents extents = p.extents(target);
  const Tiling tiling = choose(call, p.problem(extents), candidates(target, p, extents));
  const Tile& tile = tiling.tile;
  add_blocks(call, name, p, tiling.blocking(), [&](Kernel& k, const Block& block) {
    const Stream lhs(k, target, tile, tile.rows, p.lhs, block.batch, block.top);
    const Stream rhs(k, target, tile, tile.columns, p.rhs, block.batch, block.left);
    const Array sums = k.array("sums", p.type(), {tile.rows.own, tile.columns.own}, 0);
    const auto fetch = [&](const Expr& step) {
      k.if_(step < block.end, [&] {
        // Adding -0 changes no sum, not even one that is -0.
        lhs.fetch(step, is_invariant(target) ? -0.0 : 0.0);
        rhs.fetch(step, 0.0);
      });
    };
    fetch(block.first);
    k.for_("slice", block.first, block.end, tile.slice, [&](const Expr& slice) {
      const Expr copy = k.let("copy", slice / tile.slice % 2);
      lhs.put(copy);
      rhs.put(copy);
      // After the barrier, ptxas would put a gather behind all the arithmetic that should hide it.
      fetch(k.let("next", slice + tile.slice));
      k.barrier();
      tile.multiply(k, lhs.slices(), rhs.slices(), copy,
                    target.has(Target::Feature::driver_unrolls) ? 1 : tile.slice, sums);
    });
    block.store([&](const Sink& out) {
      tile.each_sum(k, block.top, p.rows(), block.left, p.columns(),
                    [&](std::int64_t i, std::int64_t j, const Expr& row, const Expr& column) {
                      out.store({block.batch, row, column}, sums(i, j));
                    });
    });
  });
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

double invocation_steps(const Target& target, const Blocking& blocking, const Extents& e) {
  // The model's sums are in 32 bits.
  const std::int64_t batch = std::min<std::int64_t>(e.batch, 1 << 12),
                     depth = std::min<std::int64_t>(e.depth, 1 << 24);
  const std::int64_t rows = std::min<std::int64_t>(e.rows, 1 << 14),
                     columns = std::min<std::int64_t>(e.columns, 1 << 14);
  const std::int64_t steps = fixed(part_depth(target, blocking, cast(u32, batch), cast(u32, rows),
                                              cast(u32, columns), cast(u32, depth)))
                                 .value_or(depth);
  const std::int64_t count =
      batch * ceil_div(rows, blocking.rows) * ceil_div(columns, blocking.columns) * ceil_div(depth, steps);
  // With too few invocations, nothing hides their latencies.
  const std::int64_t invocations =
      std::max(ceil_div(count, target.cores()) * blocking.invocations(), busy_invocations * 3 / 4);
  constexpr std::int64_t overhead = 32;  // Of starting and storing a tile, in steps.
  return static_cast<double>(invocations) * static_cast<double>(steps + overhead);
}

void add_blocks(const OpCall& call, const std::string& name, const Product& p, const Blocking& blocking,
                const std::function<void(Kernel&, const Block&)>& body) {
  Builder& b = call.builder();
  const Expr steps = settled(
      b, "part_depth", part_depth(call.target(), blocking, p.batch(), p.rows(), p.columns(), p.depth()));
  const Expr parts = settled(b, "parts", max(ceil_div(p.depth(), steps), 1));
  const SplitK split(call, name, parts, p.out);
  const Grid grid = {{blocking.workgroup[0], blocking.workgroup[1]},
                     {ceil_div(p.columns(), blocking.columns), ceil_div(p.rows(), blocking.rows),
                      product(Dims{parts, p.batch()})}};
  b.kernel(name, grid, [&](Kernel& k) {
    const Expr batch = k.let("batch", k.group_id.z / parts);
    const Expr part = k.let("part", k.group_id.z % parts);
    const Expr top = k.let("first_row", k.group_id.y * blocking.rows);
    const Expr left = k.let("first_column", k.group_id.x * blocking.columns);
    const Expr first = k.let("first", part * steps);
    body(k, {batch, top, left, first, k.let("end", min(first + steps, p.depth())),
             [&](const std::function<void(const Sink&)>& store) { split.store(k, part, store); }});
  });
  split.finish();
}

void multiply_on_gpu(const OpCall& call, const std::string& name, const Product& p) {
  require_headroom(call, p.out.shape());
  require_headroom(call, {p.depth()});
  const auto by_tiles = [&](const Product& q) {
    // Beside a gather, cooperative matrices are slower than none.
    const bool pays = call.target().kind() == Target::Kind::cuda || !(q.lhs.is_gathered || q.rhs.is_gathered);
    (pays && gpu::multiplies_on_units(call.target(), q.stored) ? multiply_on_units : multiply_by_tiles)(
        call, name, q.runs_along_columns ? q : q.swapped());
  };
  if (is_invariant(call.target())) return by_tiles(p);
  if (fixed(p.rows()) == 1) return multiply_one_row(call, p);
  if (fixed(p.columns()) == 1) return multiply_one_row(call, p.swapped());
  if (fixed(p.rows()) || !fixed(p.columns()) || !fixed(p.depth())) return by_tiles(p);
  // Where only the rows are a name, these are a model's weights, which meet one row while it decodes.
  by_tiles(p.only_if(call.builder(), p.rows() != 1));
  multiply_one_row(call, p.only_if(call.builder(), p.rows() == 1));
}

}  // namespace kiln::ops::matmul
