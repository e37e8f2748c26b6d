#pragma once

// Tiles, their operations, and the parallel loops that visit their elements (docs/tiles.md).

#include <cstdint>
#include <vector>

#include "ir/core/module.h"

namespace kiln::ir {

/// Each side of a tile is a multiple of this.
inline constexpr std::uint32_t tile_unit = 16;
/// The bytes that Hint::padded adds to a row. Eight rows then start in different banks.
inline constexpr std::uint32_t row_padding = 16;
/// A workgroup that has tiles is made of whole warps.
inline constexpr std::uint32_t warp_lanes = 32;
inline constexpr std::uint32_t warpgroup_lanes = 4 * warp_lanes;

inline bool is_parallel(const Stmt& stmt) {
  return stmt.kind == StmtKind::for_ && stmt.hint == Hint::parallel;
}
inline bool is_tile(const SymbolRef& symbol) { return symbol && symbol->kind == SymbolKind::tile; }
inline bool is_tile_operation(const Stmt& stmt) {
  return stmt.kind == StmtKind::evaluate && info(stmt.value()->op).form == Form::tile;
}
/// Whether it declares a tile, or has a parallel loop or a tile operation.
bool uses_tiles(const Kernel& kernel);

/// Of a shared array, a private one or a tile. A negative axis counts from the end.
std::uint32_t extent(const Symbol& array, int axis);

/// A `parallel for`. One with two counters is stored as two loops, one inside the other.
struct ParallelLoop {
  explicit ParallelLoop(const Stmt& loop);

  SymbolRef row;
  SymbolRef column;  ///< Null if it has one counter.
  std::uint32_t rows = 0;
  std::uint32_t columns = 1;
  const Block* body = nullptr;

  bool visits_tiles = false;
  bool assigns_tiles = false;
  std::vector<const Symbol*> written;  ///< The buffer or shared array of each store and atomic.
  std::vector<SymbolRef> captured;     ///< The kernel's values, counters and variables that it reads.
};

/// A tile, or the last two axes of a shared array, as an operand.
Expr slice(SymbolRef array, std::vector<Expr> leading, bool transposed, Span where = {});
inline bool is_transposed(const Expr& slice) { return slice->bits != 0; }
inline std::uint32_t rows_of(const Expr& slice) {
  return extent(*slice->symbol, is_transposed(slice) ? -1 : -2);
}
inline std::uint32_t columns_of(const Expr& slice) {
  return extent(*slice->symbol, is_transposed(slice) ? -2 : -1);
}
/// The indices of a slice's element in its array.
std::vector<Expr> indices_in(const Expr& slice, const Expr& row, const Expr& column);

/// `tile_product` or a reduction, which updates `target`.
Expr tile_operation(Op op, SymbolRef target, std::vector<Expr> slices, Span where = {});
/// The operator of `tile_sum`, `tile_min` or `tile_max`.
Op combiner_of_rows(Op op);

// The two instructions of a warp's matrix unit, which only lowered kernels have. They are PTX's `ldmatrix.x4`
// and `mma.sync.m16n8`, and lay out their fragments as those do. Each gives four registers, so it is four
// nodes in a row, which differ only in their `part`.

/// Each lane names a row of 16 bytes.
Expr matrix_load(SymbolRef array, std::vector<Expr> indices, unsigned part, bool transposed);
/// Over four words of the left side, two of the right, and four sums.
Expr matrix_step(std::vector<Expr> operands, unsigned part, DType left, DType right);
/// Whether both are `let`s of parts of the same instruction.
bool are_parts_of_one(const Stmt& a, const Stmt& b);
inline unsigned part_of(const Expr& instruction) { return instruction->bits & 3U; }
inline bool transposes(const Expr& load) { return (load->bits & 4U) != 0; }
inline DType left_type(const Expr& step) { return static_cast<DType>(step->bits >> 8 & 0xff); }
inline DType right_type(const Expr& step) { return static_cast<DType>(step->bits >> 16 & 0xff); }

// The two instructions of a warpgroup, which the reference cannot run (passes/legalize/tiles/warpgroups.h).

/// The element's place in shared memory, in bytes.
Expr matrix_address(SymbolRef array, std::vector<Expr> indices);

struct WarpgroupStep {
  DType type;
  std::uint32_t columns;
  bool transposes_left, transposes_right;  ///< Whether the side's rows in memory run across the depth.

  static WarpgroupStep of(const Expr& step) {
    return {left_type(step), static_cast<std::uint32_t>(step->bits >> 16), (step->bits & 4U) != 0,
            (step->bits & 8U) != 0};
  }
};
/// PTX's `wgmma.m64nNk16`, which adds to two rows of a private array. The operands are the indices of their
/// first element, the right side's descriptor, and four words of the left side, or its descriptor and zeros.
Expr warpgroup_step(SymbolRef sums, std::vector<Expr> operands, const WarpgroupStep& step);
inline bool is_warpgroup_step(const Stmt& stmt) {
  return !stmt.exprs.empty() && stmt.value()->op == Op::warpgroup_step;
}
bool uses_warpgroups(const Kernel& kernel);

}  // namespace kiln::ir
