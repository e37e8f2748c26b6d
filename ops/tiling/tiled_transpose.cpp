#include "ops/tiling/tiled_transpose.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "ops/core/shapes.h"
#include "ops/core/view_access.h"
#include "ops/tiling/gpu/support.h"

namespace kiln::ops {

namespace {

struct Tile {
  std::uint32_t rows;
  std::uint32_t columns;
  std::uint32_t padding;  ///< Spreads the elements that the lanes read over the banks, or the cache's sets.
  std::uint32_t lanes_x;
  std::uint32_t lanes_y;
};

// The CPU is held up by memory here, and a strip of four vectors keeps more lines in flight than one.
Tile tile_for(const Target& target, const Expr& rows, const Expr& columns, std::size_t bytes_at_a_position) {
  if (is_simt(target)) {
    const std::uint32_t side =
        std::cmp_less_equal(bytes_at_a_position * 32 * 33, target.max_shared_bytes()) ? 32 : 16;
    return {side, side, 1, side, static_cast<std::uint32_t>(gpu::usual_workgroup(target)) / side};
  }
  const auto lanes = static_cast<std::uint32_t>(target.vector_lanes());
  constexpr std::int64_t side = 64;
  const std::int64_t shorter = std::min({fixed(rows).value_or(side), fixed(columns).value_or(side), side});
  return {side, side, 0, std::clamp(std::bit_floor(static_cast<std::uint32_t>(shorter)), lanes, 4 * lanes),
          1};
}

/// For each input, whether it goes through shared memory: never, or if a condition holds at launch.
using Staging = std::vector<std::optional<Expr>>;

void emit(const OpCall& call, const ElementwiseLoop& loop, const Staging& staging, const Expr& wanted) {
  const Dims batch(loop.shape.begin(), loop.shape.end() - 2);
  const Expr& rows = loop.shape[batch.size()];
  const Expr& columns = loop.shape.back();
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < staging.size(); ++i) bytes += staging[i] ? size_of(loop.inputs[i].dtype()) : 0;
  const Tile tile = tile_for(call.target(), rows, columns, bytes);
  const Grid grid{
      {tile.lanes_x, tile.lanes_y},
      {ceil_div(rows, tile.rows), ceil_div(columns, tile.columns), product(Dims{product(batch), wanted})}};
  call.builder().kernel("map_tiles", grid, [&](Kernel& k) {
    Dims position(loop.shape.size());
    Expr rest = k.group_id.z;
    for (std::size_t axis = batch.size(); axis-- > 0;) {
      position[axis] = k.let("index", axis == 0 ? rest : rest % batch[axis]);
      rest = rest / batch[axis];
    }
    const Expr top = k.let("top", k.group_id.x * tile.rows);
    const Expr left = k.let("left", k.group_id.y * tile.columns);
    const auto extent = [&](const Expr& size, const Expr& first, std::uint32_t side) {
      return fixed(size % side) == 0 ? cast(u32, side) : k.let("extent", min(size - first, side));
    };
    const Expr height = extent(rows, top, tile.rows);
    const Expr width = extent(columns, left, tile.columns);
    const auto move_to = [&](const Expr& row, const Expr& column) {
      position[batch.size()] = top + row;
      position.back() = left + column;
    };
    const auto load = [&](const View& input) {
      return input.load(broadcast_indices(input.shape(), position));
    };

    std::vector<std::optional<Array>> tiles(staging.size());
    for (std::size_t i = 0; i < staging.size(); ++i) {
      const std::optional<Expr>& is_staged = staging[i];
      if (!is_staged) continue;
      const Array staged = k.shared("tile", loop.inputs[i].dtype(), {tile.columns, tile.rows + tile.padding});
      k.if_(*is_staged, [&] {
        k.for_("column", k.local_id.y, width, tile.lanes_y, [&](const Expr& column) {
          k.for_("row", k.local_id.x, height, tile.lanes_x, [&](const Expr& row) {
            move_to(row, column);
            staged(column, row) = load(loop.inputs[i]);
          });
        });
      });
      tiles[i] = staged;
    }
    k.barrier();
    k.for_("row", k.local_id.y, height, tile.lanes_y, [&](const Expr& row) {
      k.for_("column", k.local_id.x, width, tile.lanes_x, [&](const Expr& column) {
        move_to(row, column);
        std::vector<Expr> elements;
        for (std::size_t i = 0; i < staging.size(); ++i) {
          const std::optional<Expr>& is_staged = staging[i];
          const std::optional<Array>& staged = tiles[i];
          Expr x = load(loop.inputs[i]);
          if (is_staged && staged) x = select(*is_staged, (*staged)(column, row), x);
          elements.push_back(k.let("x", cast(loop.widens ? compute_type(x.type()) : x.type(), x)));
        }
        const std::vector<Expr> values = loop.formula(elements);
        for (std::size_t i = 0; i < loop.outputs.size(); ++i)
          loop.outputs[i].store(broadcast_indices(loop.outputs[i].shape(), position), values.at(i));
      });
    });
  });
}

bool has_long_sides(const Dims& shape) {
  const auto is_long = [](const Expr& side) {
    return fixed(side).value_or(shortest_tiled_side) >= shortest_tiled_side;
  };
  return shape.size() >= 2 && is_long(shape.back()) && is_long(shape[shape.size() - 2]);
}

}  // namespace

void map_transposed(const OpCall& call, const ElementwiseLoop& loop) {
  if (!has_long_sides(loop.shape)) return map(call, loop);
  emit(call, loop, Staging(loop.inputs.size(), Expr(true)), cast(u32, 1));
}

Expr map_if_transposed(const OpCall& call, const ElementwiseLoop& loop) {
  Staging staging(loop.inputs.size());
  std::optional<Expr> any;
  bool is_certain = false;
  std::size_t tiles = 0;
  for (std::size_t i = 0; i < staging.size() && tiles < max_tiles; ++i) {
    const Dims strides = detail::ViewAccess::strides(loop.inputs[i]);
    if (strides.empty() || !has_long_sides(loop.inputs[i].shape())) continue;
    const Expr& stride = strides.back();
    const bool is_known = detail::ViewAccess::runs_along(loop.inputs[i], 2);
    if (fixed(stride) && !is_known) continue;
    is_certain = is_certain || is_known;
    const Expr is_transposed =
        is_known ? Expr(true) : call.builder().let("is_transposed", stride >= shortest_tiled_side);
    any = any ? *any || is_transposed : is_transposed;
    staging[i] = is_transposed;
    ++tiles;
  }
  if (!any) return cast(u32, 1);
  const Expr wanted = is_certain ? cast(u32, 1) : call.builder().let("in_tiles", cast(u32, *any));
  emit(call, loop, staging, wanted);
  return 1 - wanted;
}

}  // namespace kiln::ops
