#pragma once

// Decides where each node of a recording's graph is computed. The rules:
//
// - A node that is used once stays in its user's tree. One that is used more often is computed once, just
//   ahead of the innermost statement that holds all its uses.
// - What was made before a loop is computed before that loop.
// - A read whose memory may change before a use is done where it was made, with the `select` that guards it.
// - A node that loads, and that only lazy arms use, stays inside them: it is computed once in each arm that
//   needs it, and moves out only where both arms of one `select` do.

#include <array>
#include <cstddef>
#include <limits>
#include <vector>

#include "ir/builder/recording.h"

namespace kiln::detail {

/// Names one lazy operand of one instance. 0 is none: the place is evaluated whenever its step is reached.
using ArmId = std::size_t;

struct Place {
  StepId step = 0;
  ArmId arm = 0;
  bool operator==(const Place&) const = default;
};

/// An index into Placement::instances, or `atom` for a leaf that is simply shared.
using InstanceId = std::size_t;
inline constexpr InstanceId atom = std::numeric_limits<InstanceId>::max();

/// One computation of a node.
struct Instance {
  ir::Expr node;
  Place place;
  bool named = false;  ///< It gets a `let` at its place, ahead of the step or of the arm's value.
  std::size_t uses = 0;
  std::size_t first_operand = 0;  ///< Its operands are in Placement::operands, from here on.
  ArmId first_arm = 0;            ///< For a lazy node, the arm of its second operand; the third's follows.
};

struct Placement {
  std::vector<Instance> instances;  ///< Users come before their operands, and right before left.
  std::vector<InstanceId> operands;
  std::vector<std::size_t> first_operand_of_step;  ///< The same for each step's expressions.
  std::size_t arms = 0;                            ///< One more than the largest ArmId.
};

Placement place(const Recording& recording);

}  // namespace kiln::detail
