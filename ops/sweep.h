#pragma once

// The loops that pointwise ops and sums share: broadcasting, tiling and reduction, for each target.

#include <functional>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

/// A computation at every position of a shape.
struct Sweep {
  Dims shape = {};
  std::vector<View> inputs = {};   ///< Each broadcasts to `shape`.
  std::vector<Sink> outputs = {};  ///< Each has as many elements as `shape`, and broadcasts to it.
  /// From an element of each input, in the type to compute in, to an element of each output, and then for
  /// `sum` the term to add.
  std::function<std::vector<Expr>(const std::vector<Expr>& elements)> formula = {};
};

/// Whether `shape`, broadcast to `to`, repeats elements.
bool is_stretched(const Dims& shape, const Dims& to);

/// Adds the kernel that stores the sweep's outputs.
void map(const OpCall& call, const Sweep& sweep);

/// Adds kernels that store the sweep's outputs, and that add up its terms over each axis along which `shape`
/// is stretched. `totals` is flat, with as many elements as `shape`, and the terms have its compute type.
/// The order of the additions depends only on the sizes and the target.
void sum(const OpCall& call, const Sweep& sweep, const Dims& shape, const Sink& totals);

}  // namespace kiln::ops
