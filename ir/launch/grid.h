#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace kiln::ir {

/// A box of workgroups within a larger grid.
struct GridPiece {
  std::array<std::uint32_t, 3> first = {};
  std::array<std::uint32_t, 3> count = {};
};

/// Cuts a grid that is not empty into pieces that a GPU allows. Throws `unsupported` if they are too many.
std::vector<GridPiece> cut_grid(const std::array<std::uint32_t, 3>& groups,
                                const std::array<std::uint32_t, 3>& most);

}  // namespace kiln::ir
