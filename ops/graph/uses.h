#pragma once

// Which of a recording's values its results need, and how many kernels need each.

#include <limits>

#include "ops/graph/recording.h"

namespace kiln::detail::graph {

class Uses {
 public:
  Uses(Recording& recording, const GraphOptions& options);

  bool is_needed(NodeId id) const { return users_[id].has_value(); }
  /// Whether several kernels need it, or one that wants it stored.
  bool wants_memory(NodeId id) const { return users_[id] == memory; }
  /// Why, if it does.
  const std::string& reason(NodeId id) const { return reasons_[id]; }
  /// An estimate.
  double elements(NodeId id) const { return recording_.pool.estimate(recording_.size(id)); }
  /// How many elements its kernel asks for: more than it has, if views of it overlap.
  double demand(NodeId id) const;

  const InferredShapes& inferred(const Call& call) const;
  /// Whether an output takes the input's memory.
  bool is_replaced(const Call& call, const std::string& input) const;
  /// Whether the input may be computed where the op loads it.
  bool takes_formula(const Call& call, const std::string& input) const;

 private:
  /// All the uses of a value but slices and transposes are at the same positions, and share one computation.
  struct Demand {
    bool in_order = false;
    double through_views = 0;
  };
  static constexpr NodeId memory = std::numeric_limits<NodeId>::max();

  void pass_demand(NodeId id, Demand& operand) const;

  Recording& recording_;
  const GraphOptions& options_;
  /// By node, the kernel that needs it: the node which that stores, the first output of its call, or
  /// `memory`.
  std::vector<std::optional<NodeId>> users_;
  std::vector<Demand> demands_;
  std::vector<std::string> reasons_;
};

}  // namespace kiln::detail::graph
