// Slots that take over the memory of others: those of ops that work in place, and the new values of inputs.
// Other scratch memory is reused by the devices, for any program.

#include <algorithm>
#include <set>

#include "ops/graph/fusion_plan.h"

namespace kiln::detail::graph {

namespace {

/// One leaf that a step reads: for an operand, or with none for a group.
struct Read {
  const Leaf* leaf;
  std::string operand;
  const Group* group;
};

class Assignment {
 public:
  Assignment(ExprPool& pool, FusionPlan& plan) : pool_(pool), plan_(plan), copies_(plan.steps.size() + 1) {
    for (const auto& [result, slot] : plan.outputs) kept_.insert(slot);
    for (const auto& [input, slot] : plan.updates) kept_.insert(slot);
  }

  void run() {
    drop_unread_stores();
    for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
      for (const auto& [name, group] : plan_.steps[step].groups) {
        if (!group.over.empty()) replace(step, group.over, group.stores[0].to.slot);
      }
    }
    for (const auto& [input, value] : plan_.updates) update(input, value);
    for (const auto& [result, slot] : plan_.outputs) {
      // An output's own buffer is the memory of all the slots that it replaces.
      const SlotId first = home(slot);
      plan_.slots[slot].home.reset();
      if (first != slot) plan_.slots[first].home = slot;
    }
    for (SlotId slot = 0; slot < plan_.slots.size(); ++slot) plan_.slots[slot].home = home(slot);

    std::vector<Step> steps;
    for (std::size_t step = 0; step < copies_.size(); ++step) {
      steps.insert(steps.end(), copies_[step].begin(), copies_[step].end());
      if (step == plan_.steps.size()) break;
      Step& own = plan_.steps[step];
      if (own.call || !own.groups.at("").stores.empty()) steps.push_back(std::move(own));
    }
    plan_.steps = std::move(steps);
  }

 private:
  std::vector<Read> reads(std::size_t step) const {
    std::vector<Read> result;
    for (const auto& [name, value] : plan_.steps[step].operands) {
      for (const std::size_t leaf : plan_.leaves(pool_, {&value, 1}))
        result.push_back({&plan_.leaf(leaf), name, nullptr});
    }
    for (const auto& [name, group] : plan_.steps[step].groups) {
      for (const std::size_t leaf : plan_.leaves(pool_, group))
        result.push_back({&plan_.leaf(leaf), "", &group});
    }
    return result;
  }

  void drop_unread_stores() {
    const auto is_unread = [&](const Store& store) {
      return !kept_.contains(store.to.slot) && !last_read_.contains(store.to.slot);
    };
    for (std::size_t step = plan_.steps.size(); step-- > 0;) {
      for (auto& [name, group] : plan_.steps[step].groups) {
        if (group.over.empty()) std::erase_if(group.stores, is_unread);
      }
      for (const Read& read : reads(step)) last_read_.emplace(read.leaf->slot, step);
    }
  }

  SlotId home(SlotId slot) const {
    for (std::optional<SlotId> next = slot; next; next = plan_.slots[slot].home) {
      slot = *next;
      if (plan_.slots[slot].home == slot) break;
    }
    return slot;
  }

  /// Whether `step` may overwrite the slot, given which of its own reads do not mind.
  bool is_done_with(SlotId slot, std::size_t step,
                    const std::function<bool(const Read&)>& is_harmless) const {
    const auto last = last_read_.find(slot);
    if (last == last_read_.end() || last->second < step) return true;
    const auto allows = [&](const Read& read) { return read.leaf->slot != slot || is_harmless(read); };
    return last->second == step && std::ranges::all_of(reads(step), allows);
  }

  /// Puts `slot` in the memory of an operand, or else of a copy of it.
  void replace(std::size_t step, const std::string& operand, SlotId slot) {
    ExprId& value = plan_.steps[step].operands.at(operand);
    const SlotId old = plan_.leaf(pool_[value].bits).slot, first = home(old);
    bool may = !kept_.contains(old) && plan_.slots[old].is_constant == plan_.slots[slot].is_constant &&
               is_done_with(old, step, [&](const Read& read) { return read.operand == operand; });
    if (!plan_.slots[first].step) {
      // An input is written only if it is updated, and in the end must hold no other result.
      const auto update = plan_.updates.find(first);
      may = may && update != plan_.updates.end() && (!kept_.contains(slot) || update->second == slot);
    }
    if (may) {
      plan_.slots[slot].home = first;
      newest_[first] = slot;
      return;
    }
    copies_[step].push_back(copy(slot, value));
    value = plan_.load(pool_, plan_.whole(pool_, slot));
  }

  Step copy(SlotId to, ExprId value) const {
    Step step = plan_.storing(pool_, to, value);
    step.name = "copy";
    return step;
  }

  void update(SlotId input, SlotId value) {
    const SlotId first = home(value);
    if (first == input) return;
    const Slot& start = plan_.slots[first];
    const std::size_t step = start.step.value_or(0);
    const Group& group = plan_.steps[step].groups.at(start.group);
    const auto store = std::ranges::find(group.stores, first, [](const Store& each) { return each.to.slot; });
    const auto is_aligned = [&](const Read& read) {
      return read.group == &group && read.leaf->walk == store->to.walk;
    };
    const SlotId old = newest_.contains(input) ? newest_.at(input) : input;
    const bool is_written_earlier = old == input || plan_.slots[old].step < step;
    if (is_written_earlier && (group.over.empty() || last_read_[old] < step) &&
        is_done_with(old, step, is_aligned)) {
      plan_.slots[first].home = input;
    } else {
      copies_.back().push_back(copy(input, plan_.load(pool_, plan_.whole(pool_, value))));
    }
  }

  ExprPool& pool_;
  FusionPlan& plan_;
  std::set<SlotId> kept_;  ///< They may not be overwritten.
  std::map<SlotId, std::size_t> last_read_;
  std::map<SlotId, SlotId> newest_;        ///< By the first slot in some memory, the last to replace it.
  std::vector<std::vector<Step>> copies_;  ///< Before each step, and after the last.
};

}  // namespace

void assign_memory(ExprPool& pool, FusionPlan& plan) { Assignment(pool, plan).run(); }

}  // namespace kiln::detail::graph
