#pragma once

// Which invocation takes which element of a tile, or of a parallel loop.

#include <cstdint>
#include <functional>

#include "ir/core/emitter.h"

namespace kiln::passes::tiles {

/// An invocation holds a *fragment* of `rows` by `columns` elements. Along a row, `lanes` neighbouring
/// invocations take a pack each in turn.
struct Layout {
  std::uint32_t rows = 1;
  std::uint32_t columns = 1;
  std::uint32_t row_step = 1;
  std::uint32_t row_gap = 0;  ///< Added to the step after every second row.
  std::uint32_t lanes = 1;
  std::uint32_t pack = 1;
  /// Of the part of the tile that the invocation's warp holds, or those `lanes` invocations.
  ir::Expr top = {};
  ir::Expr left = {};
  ir::Expr row_in_part = {};
  /// Null if all invocations are. The others repeat some of their products, and do nothing else.
  ir::Expr is_holder = {};

  /// In the tile, of a position in the fragment.
  ir::Expr row(const ir::Expr& position) const;
  ir::Expr column(const ir::Expr& position) const;
};

/// For ordinary arithmetic: sixteen lanes side by side, as a vector has them.
Layout lane_layout(std::uint32_t rows, std::uint32_t columns, std::uint32_t invocations);
/// That of a warp's matrix instruction. With `whole_rows` no row is split between warps, and so tiles of the
/// same height have the same rows in each invocation.
Layout warp_layout(std::uint32_t rows, std::uint32_t columns, std::uint32_t invocations, bool whole_rows);
/// That of a warpgroup's, in which the warps take 16 whole rows each in turn. `rows` allows each as many.
Layout warpgroup_layout(std::uint32_t rows, std::uint32_t columns, std::uint32_t invocations);

/// An unrolled loop from 0.
void unrolled(ir::Emitter& out, std::uint32_t count, const std::function<void(const ir::Expr&)>& body);

/// Shares out elements that are in no tile. Neighbouring invocations take neighbouring packs, of at most
/// `pack`. With `is_padded` a pack is 16 bytes of a shared array with padded rows.
void each_element(ir::Emitter& out, std::uint32_t invocations, std::uint32_t rows, std::uint32_t columns,
                  std::uint32_t pack, bool is_padded,
                  const std::function<void(const ir::Expr& row, const ir::Expr& column)>& visit);

}  // namespace kiln::passes::tiles
