#pragma once

// How a GPU's workgroup multiplies two operands that lie in shared memory. Each invocation holds some rows by
// some columns of the result in registers, and adds an outer product to them for each step of the depth.

#include <algorithm>
#include <cstdint>
#include <functional>

#include <kiln/op.h>

namespace kiln::ops::gpu {

/// The rows or the columns of a workgroup's tile. Rows go by `local_id.y`, and columns by `local_id.x`.
struct Side {
  std::int64_t lines;
  std::int64_t own;  ///< The lines of one invocation.

  std::int64_t invocations() const { return lines / own; }
  /// Of a step in shared memory. The gap puts the steps of one line in different banks.
  std::int64_t pitch() const { return lines + 4; }
  /// An invocation's lines come in runs of four, each of which is one vector load, and then one shorter run.
  Expr line(const Expr& invocation, std::int64_t number) const {
    const std::int64_t run = number / 4 * 4;
    return invocation * std::min<std::int64_t>(4, own - run) + (run * invocations() + number % 4);
  }
};

struct Tile {
  Side rows;
  Side columns;
  std::int64_t slice;  ///< The steps of the depth that shared memory holds at a time.

  std::int64_t invocations() const { return rows.invocations() * columns.invocations(); }

  /// Adds the product of one copy of the slices, which are [copy, step, line], to `sums`. A trip of the loop
  /// takes `unrolled` steps.
  void multiply(Kernel& k, const Array& lhs, const Array& rhs, const Expr& copy, std::int64_t unrolled,
                const Array& sums) const;

  /// Visits those of this invocation's sums that lie within `height` by `width`, if the tile starts at `top`,
  /// `left`.
  void each_sum(Kernel& k, const Expr& top, const Expr& height, const Expr& left, const Expr& width,
                const std::function<void(std::int64_t i, std::int64_t j, const Expr& row,
                                         const Expr& column)>& visit) const;
};

}  // namespace kiln::ops::gpu
