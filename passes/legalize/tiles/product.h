#pragma once

// The ways to compute `tile_product`.

#include <array>
#include <map>
#include <tuple>
#include <vector>

#include "passes/legalize/tiles/layout.h"

namespace kiln::passes::tiles {

/// An invocation's share of a tile.
struct Fragment {
  ir::SymbolRef array;  ///< Private: [layout.rows, layout.columns], or [layout.rows] for a tile of rows.
  Layout layout;
};

struct Product {
  Fragment sums;
  /// Slices (ir/core/tiles.h), whose indices are u32 atoms that are in bounds.
  ir::Expr left;
  ir::Expr right;
  const Fragment* held = nullptr;  ///< The left side, if that is a tile.
};

/// The shared arrays through which one kernel's operands are rearranged, by their side, type and shape.
using Staging = std::map<std::tuple<bool, DType, std::uint32_t, std::uint32_t>, ir::SymbolRef>;

/// Moves a left side that is a tile to a shared array.
void stage_left(ir::Emitter& out, Product& product, std::uint32_t invocations, Staging& staging);

/// In lane_layout, with ordinary arithmetic and the reference's bits. For `vectors`, which is a CPU's number
/// of them or else 0, both sides are first widened, and the sums are taken a register tile at a time.
void multiply_in_lanes(ir::Emitter& out, Product product, std::uint32_t invocations, std::uint32_t vectors,
                       Staging& staging);

/// In warp_layout, with `matrix_load` and `matrix_step`.
void multiply_in_warps(ir::Emitter& out, const Product& product);

/// Of a left side that is a tile, the words that a step of the matrix unit takes for 16 rows.
std::array<ir::Expr, 4> held_words(ir::Emitter& out, const Product& product, std::uint32_t block,
                                   std::uint32_t step);

/// Whether a lowered kernel uses matrix units with floats. It has then given up the reference's bits, and
/// keeps `exp2` of f32 and the cast from f32 to bf16, each of which is one instruction beside such a unit.
bool multiplies_floats_in_warps(const ir::Kernel& kernel);

}  // namespace kiln::passes::tiles
