#pragma once

// Elementwise loops over inputs that are contiguous along the last axis but one. A tile of such an input
// passes through shared memory, so that loads and stores both follow the order of memory.

#include "ops/tiling/elementwise.h"

namespace kiln::ops {

/// Along a shorter axis most of a tile would be empty.
constexpr std::uint32_t shortest_tiled_side = 8;
/// They fit the shared memory of any GPU. Further inputs are gathered.
constexpr std::size_t max_tiles = 3;

/// As `map`, for an elementwise loop of rank 2 or more whose inputs all lie so.
void map_transposed(const OpCall& call, const ElementwiseLoop& loop);

/// Adds a kernel that does the loop if, by its strides, an input lies so. The result is 0 if it
/// does, and 1 if the loop is left to the caller: a number of workgroups, which only a launch may know.
Expr map_if_transposed(const OpCall& call, const ElementwiseLoop& loop);

}  // namespace kiln::ops
