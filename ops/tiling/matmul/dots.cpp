#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/tiling/matmul/cpu.h"
#include "ops/tiling/product.h"
#include "ops/tiling/split_k.h"

namespace kiln::ops::matmul {

namespace {

/// A part of the left side this deep stays in the cache.
constexpr std::int64_t part_depth = 8192;

/// Each lane loads runs of its own line of the right side, which are transposed in registers.
void multiply_in_order(const OpCall& call, const std::string& name, const Product& p,
                       const TileShape& shape) {
  const Grid grid = {{shape.lanes},
                     {ceil_div(p.rows(), shape.rows), ceil_div(p.columns(), shape.lanes), p.batch()}};
  call.builder().kernel(name, grid, [&](Kernel& k) {
    const Expr batch = k.group_id.z;
    const Expr top = k.let("top", k.group_id.x * shape.rows);
    const Dims rows = lines_from(k, top, shape.rows, p.rows());
    const Expr column = k.let("column", k.group_id.y * shape.lanes + k.local_id.x);
    const Expr line = k.let("line", min(column, p.columns() - 1));
    const RegisterTile tile(k, shape, p.type());
    for_in_runs(k, cast(u32, 0), p.depth(), cache_line / 2, [&](const Expr& step) {
      tile.accumulate(
          [&](std::int64_t row) { return p.lhs.load(batch, rows[static_cast<std::size_t>(row)], step); },
          [&](std::int64_t) { return p.rhs.load(batch, line, step); });
    });
    tile.each([&](std::int64_t row, std::int64_t, const Expr& sum) {
      k.if_(top + row < p.rows() && column < p.columns(),
            [&] { p.out.store({batch, top + row, column}, sum); });
    });
  });
}

}  // namespace

std::vector<TileShape> dot_candidates(const Target& target, DType type, const Extents& e) {
  if (is_invariant(target))
    return {{e.rows, 1, std::int64_t{2} * target.vector_lanes()}, {e.rows, 1, target.vector_lanes()}};
  constexpr std::int64_t max_streams = 6;
  constexpr std::int64_t chains = 4;  // Fewer sums would wait for each other.
  const std::int64_t registers = target.vector_registers() / (type == f64 ? 2 : 1);
  const std::int64_t rows = ceil_div(e.rows, ceil_div(e.rows, registers < 32 ? 3 : 4));
  const std::int64_t columns =
      std::clamp<std::int64_t>((registers - 1) / (rows + 1), 1, std::min(max_streams, e.columns));
  const bool is_thin = rows * columns < chains && e.depth >= 4 * chains * target.vector_lanes();
  const std::int64_t lanes = target.vector_lanes();
  return {{rows, columns, lanes * (is_thin ? chains : 1)},
          {rows, ceil_div(columns, 2), lanes},
          {rows, ceil_div(columns, 2), 2 * lanes},
          {rows, 1, 4 * lanes}};
}

void multiply_by_dots(const OpCall& call, const std::string& name, const Product& p, const TileShape& shape) {
  if (is_invariant(call.target())) return multiply_in_order(call, name, p, shape);
  Builder& b = call.builder();
  const Expr parts = settled(b, "parts", max(ceil_div(p.depth(), part_depth), 1));
  const SplitK sums(call, name, parts, p.out);
  const Extents e = p.extents(call.target());
  // One row reads the right side once, from memory if it is large. Lines of a page or two are over before a
  // prefetcher has caught up with them.
  const bool far_apart = shape.rows == 1 && e.depth <= 2048 && e.depth * e.columns >= 1 << 16;
  const Streams streams(b, p.columns(), shape.columns, far_apart);
  const Grid grid = {{shape.lanes}, {ceil_div(p.rows(), shape.rows), streams.groups, p.batch() * parts}};
  b.kernel(name, grid, [&](Kernel& k) {
    const Expr lane = k.local_id.x;
    const Expr batch = k.let("batch", k.group_id.z / parts);
    const Expr part = k.let("part", k.group_id.z % parts);
    const Expr top = k.let("top", k.group_id.x * shape.rows);
    const Dims rows = lines_from(k, top, shape.rows, p.rows());
    const Dims columns = streams.lines(k, k.group_id.y);
    const RegisterTile tile(k, shape, p.type());
    const Expr begin = k.let("begin", part * part_depth);
    k.for_("step", begin + lane, min(begin + part_depth, p.depth()), shape.lanes, [&](const Expr& step) {
      tile.accumulate(
          [&](std::int64_t row) { return p.lhs.load(batch, rows[static_cast<std::size_t>(row)], step); },
          [&](std::int64_t column) {
            return p.rhs.load(batch, columns[static_cast<std::size_t>(column)], step);
          });
    });
    const Array totals = k.shared("totals", p.type(), {shape.rows, shape.columns});
    Dims values;
    for (std::int64_t i = 0; i < shape.rows * shape.columns; ++i)
      values.push_back(k.let("total", workgroup_sum(tile.at(i / shape.columns, i % shape.columns))));
    k.if_(lane == 0, [&] {
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        totals(i / shape.columns, i % shape.columns) = values[static_cast<std::size_t>(i)];
    });
    k.barrier();
    k.for_("row", 0, min(p.rows() - top, shape.rows), [&](const Expr& row) {
      k.for_("number", lane, shape.columns, shape.lanes, [&](const Expr& number) {
        const Expr column = k.let("column", streams.line(k.group_id.y, number));
        k.if_(column < p.columns(), [&] {
          sums.store(k, part,
                     [&](const Sink& out) { out.store({batch, top + row, column}, totals(row, number)); });
        });
      });
    });
  });
  sums.finish();
}

}  // namespace kiln::ops::matmul
