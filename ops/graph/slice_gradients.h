#pragma once

// Alone, a slice's gradient is as large as the tensor that it was cut from. Many are laid side by side
// instead.

#include <optional>
#include <vector>

#include "ops/graph/recording.h"

namespace kiln::detail::graph {

/// The gradient of a slice, as a run of each period of an axis. With a step of 1 the axis is one period, and
/// otherwise a period is a step.
struct Piece {
  NodeId gradient;
  std::size_t axis;
  std::int64_t step, start, end;
};

/// Nothing if the node is no such slice, or if only a launch knows where it lies.
std::optional<Piece> piece_of(Recording& recording, const Node& node, NodeId gradient);

/// Values with the elements of `whole`, that add up to its gradient. There are as many as pieces overlap.
std::vector<NodeId> assembled(Recording& recording, NodeId whole, std::vector<Piece> pieces);

}  // namespace kiln::detail::graph
