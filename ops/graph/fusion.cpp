// The problem: a graph has many pointwise ops and views between its large ops, and a kernel for each would
// spend its time on memory.
//
// The method: visit the nodes in order, and hold each pointwise value as a formula over leaves, which are
// strided loads of stored values. A view only changes the strides of the leaves. A formula that one kernel
// alone needs, and may compute as it loads, stays a formula (uses.h). Any other is stored: in the epilogue of
// the kernel that writes its latest leaf, if each element needs only the matching one of that
// (epilogue_fusion.h), and otherwise by an elementwise kernel of its own. costs.h limits how large a formula
// may grow, and how often it may be recomputed.
//
// A value that follows from weights alone is stored before it meets any other, if that is worth its memory
// (constant_values.h). No kernel stores both kinds, so those of the first run once.
//
// For example, in `h = gelu(matmul(x, w) + b); sum(h * h); matmul(h, v)`, the second product reads h many
// times, so h is stored, by the first product's epilogue. `h * h` stays a formula, in the loads of the sum.

#include <algorithm>
#include <set>
#include <tuple>

#include <fmt/core.h>

#include "ir/support/messages.h"
#include "ops/graph/constant_values.h"
#include "ops/graph/costs.h"
#include "ops/graph/epilogue_fusion.h"
#include "ops/graph/uses.h"
#include "ops/tiling/tiled_transpose.h"

namespace kiln::detail::graph {

namespace {

using Kind = Node::Kind;

class Fusion {
 public:
  Fusion(Recording& recording, const GraphOptions& options)
      : recording_(recording),
        pool_(recording.pool),
        options_(options),
        uses_(recording, options),
        is_constant_(find_constant_nodes(recording)),
        values_(recording.nodes.size()),
        folded_(recording.nodes.size()) {
    for (const Result& result : recording.results) results_.emplace(result.value, &result);
  }

  FusionPlan run() && {
    for (NodeId id = 0; id < values_.size(); ++id) {
      const Node& node = recording_.nodes[id];
      if (node.kind == Kind::input) {
        plan_.inputs.push_back(start(id, {node.type, node.name, node.where}));
        input_slots_.emplace(id, plan_.inputs.back());
      }
    }
    for (NodeId id = 0; id < values_.size(); ++id) {
      if (!uses_.is_needed(id)) continue;
      visit(id);
      hand_over(id);
    }
    // The program's buffers are in the order in which they were named.
    std::ranges::sort(plan_.outputs);
    return std::move(plan_);
  }

 private:
  SlotId add(Slot slot) {
    plan_.slots.push_back(std::move(slot));
    return plan_.slots.size() - 1;
  }

  /// Adds a slot, and has the node read it from now on.
  SlotId start(NodeId id, Slot slot) {
    slot.is_constant = is_constant_[id];
    const SlotId added = add(std::move(slot));
    folded_[id].clear();
    values_[id] = plan_.load(pool_, plan_.whole(pool_, added));
    return added;
  }

  std::vector<std::size_t> leaves(ExprId formula) const { return plan_.leaves(pool_, {&formula, 1}); }
  int cost(ExprId formula) const { return cost_of(pool_, {&formula, 1}); }

  std::size_t count_transposed(const std::vector<std::size_t>& read) {
    return graph::count_transposed(pool_, plan_, read);
  }

  bool fits_a_kernel(ExprId formula) {
    return leaves(formula).size() <= max_leaves && cost(formula) <= max_cost &&
           count_transposed(leaves(formula)) <= ops::max_tiles;
  }

  /// Whether views that overlap would have its kernel compute a costly value twice or more.
  bool is_repeated(NodeId id) {
    return uses_.elements(id) > few && uses_.demand(id) > 1.5 * uses_.elements(id) &&
           cost(values_[id]) >= cost_of_math;
  }

  /// Whether it only widens a run of stored halves. Ops compute those in f32 anyway.
  bool is_widening(ExprId formula) const {
    const ExprPool::Entry* entry = &pool_[formula];
    if (entry->op != ir::Op::cast) return false;
    while (entry->op == ir::Op::cast && entry->type == f32) entry = &pool_[entry->args[0]];
    return entry->is_hole() && (entry->type == f16 || entry->type == bf16) &&
           !is_scattered(pool_, plan_.leaf(entry->bits).walk);
  }

  /// Whether computing it is no slower than loading it.
  bool is_free(ExprId formula) const {
    if (!options_.fuse) return pool_[formula].op == ir::Op::constant;
    if (is_widening(formula)) return true;
    const auto counts = [&](std::size_t leaf) { return plan_.slots[plan_.leaf(leaf).slot].is_arange; };
    return cost(formula) <= max_cost_to_repeat && std::ranges::all_of(leaves(formula), counts);
  }

  void visit(NodeId id) {
    const Node& node = recording_.nodes[id];
    plan_.used.push_back(&node);
    if (node.kind == Kind::arange) {
      start(id, {.type = node.type, .name = "arange", .where = node.where, .is_arange = true});
    } else if (node.kind == Kind::formula) {
      compute(id);
      fold(id);
      if (uses_.wants_memory(id) ? !is_free(values_[id]) : is_repeated(id))
        store(id, uses_.wants_memory(id) ? uses_.reason(id)
                                         : "overlapping views would compute it more than once");
    } else if (node.is_view()) {
      view(id);
      fold(id);
    } else if (node.call && recording_.calls[*node.call].first == id) {
      call(*node.call);
    }
  }

  /// Notes the calls whose work is in the node's formula.
  void fold(NodeId id) {
    const Node& node = recording_.nodes[id];
    if (node.call) folded_[id].insert(*node.call);
    for (const auto& [hole, operand] : node.operands)
      folded_[id].insert(folded_[operand].begin(), folded_[operand].end());
  }

  /// Stores a constant value that is about to become part of a formula for each launch.
  void hoist(NodeId id) {
    if (is_constant_[id] && !is_free(values_[id]) &&
        is_worth_keeping(pool_, plan_, values_[id], uses_.elements(id)))
      store(id, "it follows from weights alone, and is computed once");
  }

  void compute(NodeId id) {
    const Node& node = recording_.nodes[id];
    for (const auto& [hole, operand] : node.operands) {
      if (!is_constant_[id]) hoist(operand);
    }
    std::vector<std::pair<std::size_t, NodeId>> operands;  // The heaviest is last.
    for (const auto& [hole, operand] : node.operands) {
      const ExprId value = values_[operand];
      if (!pool_[value].args.empty()) operands.emplace_back(pool_.under({&value, 1}).size(), operand);
    }
    std::ranges::sort(operands);
    for (;; operands.pop_back()) {
      values_[id] =
          pool_.filled(node.formula, [&](std::size_t hole) { return values_[node.operands.at(hole)]; });
      if (operands.empty() || fits_a_kernel(values_[id])) return;
      store(operands.back().second, "the formula that uses it would be too large for one kernel");
    }
  }

  void view(NodeId id) {
    const Node& node = recording_.nodes[id];
    const NodeId operand = node.operands.at(0);
    const bool repeats = node.kind == Kind::broadcast && recording_.size(id) != recording_.size(operand);
    if (repeats || !is_constant_[id]) hoist(operand);
    if (node.kind == Kind::reshape || node.kind == Kind::detach) {
      values_[id] = values_[operand];
      return;
    }
    if (repeats && cost(values_[operand]) > max_cost_to_repeat)
      store(operand, "it is broadcast, and would be computed again for each copy");
    const auto pick = [&](const Leaf& leaf) {
      return plan_.load(
          pool_, leaf.slot,
          picked(pool_, leaf.walk, recording_.type(operand).shape, node.type.shape, node.picks));
    };
    std::optional<ExprId> value = plan_.moved(pool_, values_[operand], pick);
    if (!value || count_transposed(leaves(*value)) > ops::max_tiles) {
      store(operand, "a view reads it in an order that its operands do not allow");
      value = plan_.moved(pool_, values_[operand], pick);
    }
    if (!value) ir::bug("a dense value has no strides");
    values_[id] = *value;
  }

  /// Whether an op can take the node as it is, for an input that it may read many times.
  bool is_plain(NodeId id) {
    const ExprPool::Entry& entry = pool_[values_[id]];
    if (!entry.is_hole() && !is_free(values_[id])) return false;
    if (!entry.is_hole() && !is_widening(values_[id])) return true;
    const Strided& walk = plan_.leaf(leaves(values_[id])[0]).walk;
    return strides_over(pool_, walk, recording_.type(id).shape).has_value();
  }

  void call(CallId id) {
    const Call& call = recording_.calls[id];
    const InferredShapes& inferred = uses_.inferred(call);
    Step step{id, call.op->id, call.where};
    step.calls = {id};
    step.is_constant = is_constant_[call.first];
    for (const std::string& input : inferred.needed) {
      const NodeId operand = call.inputs.at(input);
      if (!step.is_constant) hoist(operand);
      if (is_constant_[operand]) step.constant_operands.insert(input);
      const std::vector<std::size_t> read = leaves(values_[operand]);
      const bool stays = uses_.takes_formula(call, input)
                             ? read.size() <= max_leaves_in_operand && count_transposed(read) == 0
                             : !uses_.is_replaced(call, input) && is_plain(operand);
      if (!stays) store(operand, "`" + call.op->id + "` cannot compute it as it loads its `" + input + "`");
      step.operands.emplace(input, values_[operand]);
      step.calls.insert(folded_[operand].begin(), folded_[operand].end());
    }
    const std::size_t now = plan_.steps.size();
    for (const auto& [input, value] : step.operands)
      note_reads(value, now + 1, "`" + call.op->id + "` reads it, and has kernels of its own");
    for (const auto& [output, node] : call.outputs) {
      const SlotId slot = start(node, {recording_.type(node), call.op->id, call.where, now, output});
      const Leaf all = plan_.whole(pool_, slot);
      const auto over = inferred.over.find(output);
      step.groups[output] = {
          {{all, values_[node]}}, plan_.number(all), over == inferred.over.end() ? "" : over->second};
    }
    plan_.steps.push_back(std::move(step));
  }

  /// `reason` is for an op's result, which has none until another kernel reads it.
  void note_reads(ExprId formula, std::size_t first_free, const std::string& reason) {
    for (const std::size_t leaf : leaves(formula)) {
      Slot& slot = plan_.slots[plan_.leaf(leaf).slot];
      if (slot.reason.empty() && slot.step != first_free) slot.reason = reason;
      std::size_t& step = free_from_[plan_.leaf(leaf).slot];
      step = std::max(step, first_free);
    }
  }

  void store(NodeId id, const std::string& reason) {
    if (plan_.slot_of(pool_, values_[id])) return;
    const auto [stored, is_new] = stored_.try_emplace({values_[id], recording_.size(id), is_constant_[id]});
    if (is_new || !options_.fuse) {
      const SlotId slot = store_anew(id);
      plan_.slots[slot].reason = reason;
      stored->second = values_[id];
    }
    folded_[id].clear();
    values_[id] = stored->second;
  }

  SlotId store_anew(NodeId id) {
    const Node& node = recording_.nodes[id];
    const ExprId value = values_[id];
    const std::set<CallId> calls = folded_[id];
    const bool is_op = node.call && !pool_[value].is_hole();
    const SlotId slot =
        start(id, {node.type, is_op ? recording_.calls[*node.call].op->id : "copy", node.where});
    const Refusal refusal = options_.fuse
                                ? fuse_epilogue(recording_, plan_, options_.target, slot, value, earliest(id))
                                : "fusion is off";
    if (refusal) {
      plan_.slots[slot].step = plan_.steps.size();
      plan_.steps.push_back(plan_.storing(pool_, slot, value));
    }
    const std::size_t step = plan_.slots[slot].step.value_or(0);
    plan_.steps[step].calls.insert(calls.begin(), calls.end());
    note_reads(
        value, step,
        fmt::format("`{}` reads it, and {}", plan_.slots[slot].name,
                    refusal ? "has a kernel of its own: " + std::string(*refusal) : "is in a later kernel"));
    return slot;
  }

  /// The first step that could write the node's value over the input that it updates.
  std::size_t earliest(NodeId id) {
    std::size_t step = 0;
    for (auto [result, end] = results_.equal_range(id); result != end; ++result) {
      if (const std::optional<NodeId>& input = result->second->input)
        step = std::max(step, free_from_[input_slots_.at(*input)]);
    }
    return step;
  }

  /// The caller's memory is written by each launch, so a constant value is copied there.
  SlotId result_slot(NodeId id) {
    const std::optional<SlotId> held = plan_.slot_of(pool_, values_[id]);
    if (held && plan_.slots[*held].step && !plan_.slots[*held].is_constant && !handed_.contains(*held))
      return *held;
    if (!is_constant_[id]) return store_anew(id);
    hoist(id);
    const ExprId value = values_[id];
    is_constant_[id] = false;
    const SlotId slot = store_anew(id);
    is_constant_[id] = true;
    values_[id] = value;
    return slot;
  }

  /// Gives each result that this node is a slot of its own. Updates choose first, since they may need no
  /// copy.
  void hand_over(NodeId id) {
    for (const bool updates : {true, false}) {
      for (auto [each, end] = results_.equal_range(id); each != end; ++each) {
        const Result& result = *each->second;
        if (result.input.has_value() != updates) continue;
        const SlotId slot = result_slot(id);
        handed_.insert(slot);
        if (result.input) {
          plan_.updates.emplace(input_slots_.at(*result.input), slot);
        } else {
          plan_.outputs.emplace_back(&result, slot);
        }
      }
    }
  }

  Recording& recording_;
  ExprPool& pool_;
  const GraphOptions& options_;
  Uses uses_;
  std::vector<bool> is_constant_;  ///< By node.
  FusionPlan plan_;
  std::multimap<NodeId, const Result*> results_;
  std::vector<ExprId> values_;            ///< By node: its formula over leaves.
  std::vector<std::set<CallId>> folded_;  ///< By node: the calls in that.
  std::map<NodeId, SlotId> input_slots_;
  std::map<SlotId, std::size_t> free_from_;  ///< The first step that could overwrite it, as far as is known.
  /// By a formula, its size and whether it is constant, the load of it.
  std::map<std::tuple<ExprId, ExprId, bool>, ExprId> stored_;
  std::set<SlotId> handed_;
};

}  // namespace

FusionPlan fuse(Recording& recording, const GraphOptions& options) {
  return Fusion(recording, options).run();
}

}  // namespace kiln::detail::graph
