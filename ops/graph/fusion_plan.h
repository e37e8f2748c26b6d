#pragma once

// From a recording to a Program, in three stages: which values are stored and by which kernels, where in
// memory, and then the kernels themselves.

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ops/graph/recording.h"

namespace kiln::detail::graph {

using SlotId = std::size_t;

/// A value that is stored, densely.
struct Slot {
  Type type;
  std::string name;
  Where where;
  std::optional<std::size_t> step = {};  ///< That writes it. An input or an arange has none.
  std::string group = {};                ///< Of that step.
  bool is_arange = false;                ///< Each element is its own address, so it takes no memory.
  std::optional<SlotId> home = {};       ///< The slot whose memory it shares.
  std::string reason = {};               ///< Why it is stored.
  bool is_constant = false;              ///< It is the same in every launch, and is written once.
};

/// Elements of a slot, as a formula reads them. In a schedule, a hole's number is that of a leaf.
struct Leaf {
  SlotId slot;
  Strided walk;

  auto operator<=>(const Leaf&) const = default;
};

struct Store {
  Leaf to;
  ExprId value;
};

/// Values that are computed together, position by position. All their loads come before their stores.
struct Group {
  std::vector<Store> stores = {};
  /// For the output of a call: the leaf that stands for the element that the op gives.
  std::optional<std::size_t> given = {};
  std::string over = {};  ///< The operand whose memory the op replaces, if any. Nothing is fused into that.
};

/// A call of an op, or with none a kernel that computes its one group.
struct Step {
  std::optional<CallId> call = {};
  std::string name = {};
  Where where = {};
  std::map<std::string, ExprId> operands = {};
  std::map<std::string, Group> groups = {};  ///< By the call's output.
  std::set<CallId> calls = {};               ///< All that it computes.
  std::set<std::string> constant_operands = {};
  bool is_constant = false;  ///< It runs once.
};

class FusionPlan {
 public:
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<SlotId> inputs;
  std::vector<std::pair<const Result*, SlotId>> outputs;
  std::map<SlotId, SlotId> updates;  ///< From an input to its new value.
  std::vector<const Node*> used;     ///< The nodes that the results need.

  const Leaf& leaf(std::size_t number) const { return *leaves_[number]; }
  std::size_t number(const Leaf& leaf);
  /// The formula that only reads the leaf.
  ExprId load(ExprPool& pool, const Leaf& leaf) {
    return pool.hole(slots[leaf.slot].type.dtype, number(leaf));
  }
  /// The same, if there is a walk.
  std::optional<ExprId> load(ExprPool& pool, SlotId slot, const std::optional<Strided>& walk) {
    return walk ? std::optional(load(pool, {slot, *walk})) : std::nullopt;
  }
  /// The formula with something else in place of each leaf, if there is something for each.
  std::optional<ExprId> moved(ExprPool& pool, ExprId formula,
                              const std::function<std::optional<ExprId>(const Leaf&)>& move) const;
  /// All of a slot, in order.
  Leaf whole(ExprPool& pool, SlotId slot) const {
    return {slot, dense(pool, pool.product(slots[slot].type.shape))};
  }
  /// The slot that the formula is all of, if it is.
  std::optional<SlotId> slot_of(ExprPool& pool, ExprId formula) const;
  /// The numbers of the leaves that formulas read.
  std::vector<std::size_t> leaves(const ExprPool& pool, std::span<const ExprId> formulas) const;
  /// The same for a group, without the one that is given.
  std::vector<std::size_t> leaves(const ExprPool& pool, const Group& group) const;
  /// A shape under which all that a group loads and stores has strides.
  std::optional<ExprIds> frame(ExprPool& pool, const Group& group) const;
  /// A step that stores `value` in all of `slot`.
  Step storing(ExprPool& pool, SlotId slot, ExprId value) const;

 private:
  std::map<Leaf, std::size_t> numbers_;
  std::vector<const Leaf*> leaves_;
};

std::vector<ExprId> values_of(const Group& group);

/// Decides which values are stored, and puts the others into the loads and stores of their neighbours.
FusionPlan fuse(Recording& recording, const GraphOptions& options);

/// Drops the stores that nothing reads, and lets a slot share the memory of one that it replaces. Where the
/// old value is still needed, it adds a copy.
void assign_memory(ExprPool& pool, FusionPlan& plan);

Program emit(Recording& recording, const FusionPlan& plan, const GraphOptions& options);

}  // namespace kiln::detail::graph
