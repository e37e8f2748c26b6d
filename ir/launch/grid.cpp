#include "ir/launch/grid.h"

#include <algorithm>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::ir {

std::vector<GridPiece> cut_grid(const std::array<std::uint32_t, 3>& groups,
                                const std::array<std::uint32_t, 3>& most) {
  constexpr std::uint64_t max_pieces = std::uint64_t{1} << 20;  // Any grid that could finish needs far fewer.
  std::array<std::uint64_t, 3> along = {};
  std::uint64_t total = 1;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    along[axis] = (groups[axis] - 1) / most[axis] + 1;
    total *= along[axis];
    if (total <= max_pieces) continue;
    throw Error(ErrorCode::unsupported,
                fmt::format("a grid of {} by {} by {} workgroups takes more than {} dispatches", groups[0],
                            groups[1], groups[2], max_pieces),
                "launch fewer workgroups.");
  }
  std::vector<GridPiece> pieces(total);
  for (std::uint64_t number = 0; number < total; ++number) {
    GridPiece& piece = pieces[number];
    std::uint64_t rest = number;
    for (std::size_t axis = 0; axis < 3; rest /= along[axis++]) {
      piece.first[axis] = static_cast<std::uint32_t>(rest % along[axis]) * most[axis];
      piece.count[axis] = std::min(groups[axis] - piece.first[axis], most[axis]);
    }
  }
  return pieces;
}

}  // namespace kiln::ir
