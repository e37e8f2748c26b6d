// A pointwise value is a formula over leaves, into which its views are pushed. One that a single kernel needs
// stays a formula. Any other is stored: by the kernel that writes the latest of its leaves, where that kernel
// has the element in hand, and otherwise by one of its own.

#include <algorithm>
#include <set>

#include "ir/messages.h"
#include "ops/graph/costs.h"
#include "ops/graph/joining.h"
#include "ops/graph/uses.h"
#include "ops/transposed.h"

namespace kiln::detail::graph {

namespace {

using Kind = Node::Kind;

class Fusion {
 public:
  Fusion(Recording& recording, const GraphOptions& options)
      : recording_(recording),
        terms_(recording.terms),
        options_(options),
        uses_(recording, options),
        values_(recording.nodes.size()) {
    for (const Result& result : recording.results) results_.emplace(result.value, &result);
  }

  Schedule run() && {
    for (NodeId id = 0; id < values_.size(); ++id) {
      const Node& node = recording_.nodes[id];
      if (node.kind == Kind::input) {
        schedule_.inputs.push_back(start(id, {node.type, node.name, node.where}));
        input_slots_.emplace(id, schedule_.inputs.back());
      }
    }
    for (NodeId id = 0; id < values_.size(); ++id) {
      if (!uses_.is_needed(id)) continue;
      visit(id);
      hand_over(id);
    }
    // The program's buffers are in the order in which they were named.
    std::ranges::sort(schedule_.outputs);
    return std::move(schedule_);
  }

 private:
  SlotId add(Slot slot) {
    schedule_.slots.push_back(std::move(slot));
    return schedule_.slots.size() - 1;
  }

  /// Adds a slot, and has the node read it from now on.
  SlotId start(NodeId id, Slot slot) {
    const SlotId added = add(std::move(slot));
    values_[id] = schedule_.load(terms_, schedule_.whole(terms_, added));
    return added;
  }

  std::vector<std::size_t> leaves(Term formula) const { return schedule_.leaves(terms_, {&formula, 1}); }
  int cost(Term formula) const { return cost_of(terms_, {&formula, 1}); }

  std::size_t turned(const std::vector<std::size_t>& read) { return graph::turned(terms_, schedule_, read); }

  bool fits_a_kernel(Term formula) {
    return leaves(formula).size() <= most_leaves && cost(formula) <= most_cost &&
           turned(leaves(formula)) <= ops::most_tiles;
  }

  /// Whether views that overlap would have its kernel compute a costly value twice or more.
  bool is_repeated(NodeId id) {
    return uses_.elements(id) > few && uses_.demand(id) > 1.5 * uses_.elements(id) &&
           cost(values_[id]) >= cost_of_math;
  }

  /// Whether computing it is no slower than loading it.
  bool is_free(Term formula) const {
    if (!options_.fuse) return terms_[formula].op == ir::Op::constant;
    const auto counts = [&](std::size_t leaf) {
      return schedule_.slots[schedule_.leaf(leaf).slot].is_arange;
    };
    return cost(formula) <= most_cost_to_repeat && std::ranges::all_of(leaves(formula), counts);
  }

  void visit(NodeId id) {
    const Node& node = recording_.nodes[id];
    schedule_.used.push_back(&node);
    if (node.kind == Kind::arange) {
      start(id, {.type = node.type, .name = "arange", .where = node.where, .is_arange = true});
    } else if (node.kind == Kind::formula) {
      compute(id);
      if (uses_.wants_memory(id) ? !is_free(values_[id]) : is_repeated(id)) store(id);
    } else if (node.is_view()) {
      view(id);
    } else if (node.call && recording_.calls[*node.call].first == id) {
      call(*node.call);
    }
  }

  void compute(NodeId id) {
    const Node& node = recording_.nodes[id];
    std::vector<std::pair<std::size_t, NodeId>> operands;  // The heaviest is last.
    for (const auto& [hole, operand] : node.operands) {
      const Term value = values_[operand];
      if (!terms_[value].args.empty()) operands.emplace_back(terms_.under({&value, 1}).size(), operand);
    }
    std::ranges::sort(operands);
    for (;; operands.pop_back()) {
      values_[id] =
          terms_.filled(node.formula, [&](std::size_t hole) { return values_[node.operands.at(hole)]; });
      if (operands.empty() || fits_a_kernel(values_[id])) return;
      store(operands.back().second);
    }
  }

  void view(NodeId id) {
    const Node& node = recording_.nodes[id];
    const NodeId operand = node.operands.at(0);
    if (node.kind == Kind::reshape || node.kind == Kind::detach) {
      values_[id] = values_[operand];
      return;
    }
    const bool repeats = node.kind == Kind::broadcast && recording_.size(id) != recording_.size(operand);
    if (repeats && cost(values_[operand]) > most_cost_to_repeat) store(operand);
    const auto pick = [&](const Leaf& leaf) {
      return schedule_.load(
          terms_, leaf.slot,
          picked(terms_, leaf.walk, recording_.type(operand).shape, node.type.shape, node.picks));
    };
    std::optional<Term> value = schedule_.moved(terms_, values_[operand], pick);
    if (!value || turned(leaves(*value)) > ops::most_tiles) {
      store(operand);
      value = schedule_.moved(terms_, values_[operand], pick);
    }
    if (!value) ir::bug("a dense value has no strides");
    values_[id] = *value;
  }

  /// Whether an op can take the node as it is, for an input that it may read many times.
  bool is_plain(NodeId id) {
    const Terms::Entry& entry = terms_[values_[id]];
    if (!entry.is_hole()) return is_free(values_[id]);
    return strides_over(terms_, schedule_.leaf(entry.bits).walk, recording_.type(id).shape).has_value();
  }

  void call(CallId id) {
    const Call& call = recording_.calls[id];
    const Rehearsal& rehearsed = uses_.rehearsal(call);
    Step step{id, call.op->id, call.where};
    for (const std::string& input : rehearsed.needed) {
      const NodeId operand = call.inputs.at(input);
      const std::vector<std::size_t> read = leaves(values_[operand]);
      const bool stays = uses_.takes_formula(call, input)
                             ? read.size() <= most_leaves_in_operand && turned(read) == 0
                             : !uses_.is_replaced(call, input) && is_plain(operand);
      if (!stays) store(operand);
      step.operands.emplace(input, values_[operand]);
    }
    const std::size_t now = schedule_.steps.size();
    for (const auto& [input, value] : step.operands) note_reads(value, now + 1);
    for (const auto& [output, node] : call.outputs) {
      const SlotId slot = start(node, {recording_.type(node), call.op->id, call.where, now, output});
      const Leaf all = schedule_.whole(terms_, slot);
      const auto over = rehearsed.over.find(output);
      step.groups[output] = {
          {{all, values_[node]}}, schedule_.number(all), over == rehearsed.over.end() ? "" : over->second};
    }
    schedule_.steps.push_back(std::move(step));
  }

  void note_reads(Term formula, std::size_t first_free) {
    for (const std::size_t leaf : leaves(formula)) {
      std::size_t& step = free_from_[schedule_.leaf(leaf).slot];
      step = std::max(step, first_free);
    }
  }

  void store(NodeId id) {
    if (schedule_.slot_of(terms_, values_[id])) return;
    const auto [stored, is_new] = stored_.try_emplace({values_[id], recording_.size(id)});
    if (is_new || !options_.fuse) {
      store_anew(id);
      stored->second = values_[id];
    }
    values_[id] = stored->second;
  }

  SlotId store_anew(NodeId id) {
    const Node& node = recording_.nodes[id];
    const Term value = values_[id];
    const bool is_op = node.call && !terms_[value].is_hole();
    const SlotId slot =
        start(id, {node.type, is_op ? recording_.calls[*node.call].op->id : "copy", node.where});
    if (!options_.fuse || !join_earlier(recording_, schedule_, options_.target, slot, value, earliest(id))) {
      schedule_.slots[slot].step = schedule_.steps.size();
      schedule_.steps.push_back(schedule_.storing(terms_, slot, value));
    }
    note_reads(value, schedule_.slots[slot].step.value_or(0));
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

  /// Gives each result that this node is a slot of its own. Updates choose first, since they may need no
  /// copy.
  void hand_over(NodeId id) {
    for (const bool updates : {true, false}) {
      for (auto [each, end] = results_.equal_range(id); each != end; ++each) {
        const Result& result = *each->second;
        if (result.input.has_value() != updates) continue;
        const std::optional<SlotId> held = schedule_.slot_of(terms_, values_[id]);
        const SlotId slot =
            held && schedule_.slots[*held].step && !handed_.contains(*held) ? *held : store_anew(id);
        handed_.insert(slot);
        if (result.input) {
          schedule_.updates.emplace(input_slots_.at(*result.input), slot);
        } else {
          schedule_.outputs.emplace_back(&result, slot);
        }
      }
    }
  }

  Recording& recording_;
  Terms& terms_;
  const GraphOptions& options_;
  Uses uses_;
  Schedule schedule_;
  std::multimap<NodeId, const Result*> results_;
  std::vector<Term> values_;  ///< By node: its formula over leaves.
  std::map<NodeId, SlotId> input_slots_;
  std::map<SlotId, std::size_t> free_from_;  ///< The first step that could overwrite it, as far as is known.
  std::map<std::pair<Term, Term>, Term> stored_;  ///< By a formula and its size, the load of it.
  std::set<SlotId> handed_;
};

}  // namespace

Schedule fuse(Recording& recording, const GraphOptions& options) { return Fusion(recording, options).run(); }

}  // namespace kiln::detail::graph
