#pragma once

// The two ways in which a processor multiplies matrices. Each needs a plain left side that runs along the
// depth.

#include <cstdint>
#include <string>

#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops::matmul {

/// The sizes to tile for: the product's own, or guesses for those that only a launch knows.
struct Extents {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;

  Extents swapped() const { return {batch, columns, rows, depth}; }
};

/// The lanes are columns: each step adds an outer product to a tile in registers.
void multiply_by_panels(const OpCall& call, const std::string& name, const Product& product,
                        const Extents& extents);
/// The lanes are steps, and are added up at the end. For few rows, and a right side that runs along the
/// depth.
void multiply_by_dots(const OpCall& call, const std::string& name, const Product& product,
                      const Extents& extents);

}  // namespace kiln::ops::matmul
