#pragma once

#include <optional>

#include "ir/launch/sizes.h"

namespace kiln::ir {

struct Cost {
  double bytes = 0;  ///< Of buffers. No element counts more than once for reading, and once for writing.
  std::optional<double> flops = 0;  ///< Absent where data decides how long a loop is.
};

/// Estimates what a kernel does at these sizes, without its data. Its time does not grow with theirs.
Cost estimate_cost(const Module& module, std::size_t kernel, const Sizes& sizes);

}  // namespace kiln::ir
