#pragma once

// How rows are dealt out to invocations.
//
// The problem: a row op makes several passes over each row, as softmax does for the maximum, the sum and the
// result. Memory should be read once and in order, with every lane busy, whether a row has 3 elements or 3
// million.
//
// The method: the lanes go to the innermost axis. If the row lies along that, they share it; otherwise each
// lane has a row of its own. Then the length decides where values wait between passes: in registers, in
// shared memory, or nowhere, to be computed again. A row too long for one workgroup is split among several,
// and each pass is a kernel.
//
// For example, a softmax of f32[rows, n] on AVX2 has code for four ranges of n: up to 4, a row to each lane;
// up to 16, a row in two registers; then a row whose exponentials stay in the cache; and past that, the split
// row.

#include <cstdint>
#include <memory>
#include <vector>

#include "ops/tiling/iteration_space.h"
#include "ops/tiling/rows/passes.h"

namespace kiln::ops {

/// A *team* is the invocations that work on one row. Where the lanes are summed it is `lanes` of them, and
/// the row's elements are the IterationSpace's terms and columns. Otherwise it is one, and the elements are
/// the terms.
struct RowTiling {
  /// Where values are held from pass to pass.
  enum class Memory : std::uint8_t { none, registers, shared };

  std::shared_ptr<const IterationSpace> space;
  /// Where a dimension is a name there are several tilings, and exactly one of them applies at a launch.
  std::optional<Expr> applies = {};
  std::uint32_t lanes = 1;
  std::uint32_t rows = 1;  ///< Teams of `lanes` in one workgroup.
  std::uint32_t run = 1;   ///< Neighbouring columns that an invocation takes together.
  Memory memory = Memory::none;
  std::uint32_t capacity = 0;  ///< With `memory`: the longest row.
  RowPasses::Nodes held = {};
  /// If not 0, a row is split among at most this many workgroups, and each pass is a kernel.
  std::uint32_t max_parts = 0;
  std::uint32_t min_part = 0;  ///< In elements.
  /// With totals, a workgroup adds up several rows: this bounds the partial sums.
  std::uint32_t max_groups = 1;
  /// If not 0, a sum has the bits that a team of so many would give. A team of one keeps a partial sum for
  /// each of them.
  std::uint32_t chains = 0;
};

std::vector<RowTiling> tile_rows(const OpCall& call, const RowPasses& passes);

}  // namespace kiln::ops
