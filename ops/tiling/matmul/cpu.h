#pragma once

// The two ways in which a processor multiplies matrices. Each needs a plain left side that runs along the
// depth.

#include <cstdint>
#include <string>

#include "ops/tiling/matmul/matrices.h"
#include "ops/tiling/product.h"

namespace kiln::ops::matmul {

struct Blocking {
  TileShape tile;
  bool packs = true;
  std::int64_t rows = 1;    ///< In a workgroup's block: whole tiles.
  std::int64_t panels = 1;  ///< In a block, each as wide as a tile.
  std::int64_t chunk = 1;   ///< Of the depth.
  std::int64_t parts = 1;   ///< For split-K.
  /// Whether a chunk goes on from the sums of the one before, so that each result is one chain of `fma`.
  bool is_chained = false;

  std::int64_t columns() const { return panels * tile.lanes; }
};

/// The lanes are columns: each step adds an outer product to a tile in registers.
std::vector<Blocking> panel_candidates(const Target& target, const Product& product, const Extents& extents);
void multiply_by_panels(const OpCall& call, const std::string& name, const Product& product,
                        const Blocking& blocking);

/// The lanes are steps, and are added up at the end. For few rows, and a right side that runs along the
/// depth. For invariance the lanes are columns here too.
std::vector<TileShape> dot_candidates(const Target& target, DType type, const Extents& extents);
void multiply_by_dots(const OpCall& call, const std::string& name, const Product& product,
                      const TileShape& shape);

}  // namespace kiln::ops::matmul
