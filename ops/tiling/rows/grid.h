#pragma once

// The loops of a tiling: which rows a workgroup takes, and which of their elements an invocation takes.

#include <functional>
#include <vector>

#include "ops/tiling/rows/tiling.h"

namespace kiln::ops {

/// An element of a row.
struct RowPlace {
  Counters at;
  Dims slot;  ///< Its index into an array from `RowGrid::hold`.
};

/// A row, as one invocation sees it.
struct RowShare {
  Counters at;
  /// In a last workgroup, a team past the end repeats the last row, and must store nothing.
  std::optional<Expr> exists = {};
};

class RowGrid {
 public:
  /// Call it outside the kernels.
  RowGrid(Builder& b, const RowTiling& tiling, bool has_totals);

  /// Without `every_part`, a row that is split has only the workgroup of its first part.
  Grid grid(bool every_part) const;
  bool is_split() const { return tiling_.max_parts != 0; }
  /// Of one row; 0 where the tiling does not apply.
  const Expr& parts() const { return parts_; }
  Expr part(const Kernel& k) const;
  /// In the whole grid, for one part.
  Expr teams() const;
  Expr team(const Kernel& k) const;
  /// The number of terms and of columns in a row, and an element's index among those.
  Dims row_shape() const;
  Dims position(const RowPlace& place) const;

  void each_row(Kernel& k, const std::function<void(const RowShare&)>& body) const;
  /// `body` gets neighbouring elements, so that it can load them all before it stores any.
  void each_element(Kernel& k, const Counters& row,
                    const std::function<void(const std::vector<RowPlace>&)>& body) const;
  /// An array with a slot for each element that this invocation takes. Fill a slot before reading it.
  Array hold(Kernel& k, const std::string& name, DType type) const;

 private:
  /// A loop's trips, in pieces of equal length.
  struct Pieces {
    Expr size;
    Expr length;
    Expr count;

    std::pair<Expr, Expr> range(Kernel& k, const Expr& piece) const;
  };

  bool is_along() const { return space_.sums_lanes(); }
  /// A GPU's grid is longest along x; the CPU goes through x first, and should follow the memory.
  bool has_blocks_along_x() const { return !is_along() || !is_split(); }
  std::uint32_t trips() const;

  const RowTiling& tiling_;
  const IterationSpace& space_;
  Pieces blocks_;  ///< The rows that a workgroup takes at once are a block.
  Pieces terms_;
  Pieces runs_;
  Expr parts_;
};

}  // namespace kiln::ops
