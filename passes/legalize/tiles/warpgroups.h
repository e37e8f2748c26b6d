#pragma once

// `tile_product` on sm_90's warpgroups. Four warps multiply 64 rows at a step, and the unit reads the right
// side, and the left unless it is a tile, straight from shared memory.
//
// It wants a matrix there in *panels* of 64, 32 or 16 columns, one after another. In a panel's rows the runs
// of 16 bytes are *swizzled*, so that a column of them lies in different banks: run r of the n-th 128 bytes
// stands at r ^ n, modulo the runs in a row. A *descriptor* tells the unit a corner's address and this
// layout.

#include <span>

#include "passes/legalize/tiles/product.h"

namespace kiln::passes::tiles {

/// Whether the kernel has products, and all of them can be made so.
bool suits_warpgroups(const ir::Kernel& kernel);

/// In warpgroup_layout, with `warpgroup_step`.
void multiply_in_warpgroups(ir::Emitter& out, const Product& product);

/// Of an element of a shared array that such a product reads.
ir::Expr swizzled_position(const ir::Symbol& array, std::span<const ir::Expr> indices);

}  // namespace kiln::passes::tiles
