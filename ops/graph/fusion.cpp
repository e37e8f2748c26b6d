// A pointwise value is a formula over leaves, into which its views are pushed. One that a single kernel needs
// stays a formula. Any other is stored: by the kernel that writes the latest of its leaves, where that kernel
// has the element in hand, and otherwise by one of its own.

#include <algorithm>
#include <limits>
#include <set>

#include "ir/messages.h"
#include "ops/derivative.h"
#include "ops/graph/schedule.h"
#include "ops/transposed.h"

namespace kiln::detail::graph {

namespace {

using Kind = Node::Kind;

// A kernel may have as few as 32 buffers on Vulkan. Costs are roughly instructions.
constexpr std::size_t most_leaves = 12;
constexpr std::size_t most_leaves_in_operand = 6;
constexpr std::size_t most_buffers = 16;
constexpr int most_cost = 600;
/// An op may hold dozens of elements in registers, and has a copy of this code for each.
constexpr int most_cost_in_op = 120;
/// For a value that would be computed again for each time that it is read.
constexpr int most_cost_to_repeat = 6;
/// About that of a pass through memory, too.
constexpr int cost_of_math = 20;
/// Up to this many elements, one more kernel costs more than a slow loop.
constexpr double few = 4096;
/// An op that makes one element of fewer than this many spends much of its time on each store.
constexpr double long_row = 256;

int cost_of(const Terms& terms, std::span<const Term> formulas) {
  int cost = 0;
  for (const Term term : terms.under(formulas)) {
    const ir::Op op = terms[term].op;
    if (ops::is_long(op)) {
      cost += 150;
    } else if (ir::info(op).form == ir::Form::math) {
      cost += cost_of_math;
    } else if (!terms[term].args.empty()) {
      cost += op == ir::Op::div || op == ir::Op::sqrt ? 8 : 1;
    }
  }
  return cost;
}

/// Which kernel needs a value, named by the node that it stores or the first output of its call.
using User = std::optional<NodeId>;
constexpr NodeId memory = std::numeric_limits<NodeId>::max();  ///< Several, or one that wants it stored.

/// How many of a value's elements its kernel asks for. All its uses but slices and transposes are at the same
/// positions, and share one computation.
struct Demand {
  bool in_order = false;
  double through_views = 0;
};

class Fusion {
 public:
  Fusion(Recording& recording, const GraphOptions& options)
      : recording_(recording),
        terms_(recording.terms),
        options_(options),
        users_(recording.nodes.size()),
        demands_(recording.nodes.size()),
        values_(recording.nodes.size()) {
    for (const Result& result : recording.results) results_.emplace(result.value, &result);
  }

  Schedule run() && {
    find_users();
    for (NodeId id = 0; id < users_.size(); ++id) {
      const Node& node = recording_.nodes[id];
      if (node.kind == Kind::input) {
        schedule_.inputs.push_back(start(id, {node.type, node.name, node.where}));
        input_slots_.emplace(id, schedule_.inputs.back());
      }
    }
    for (NodeId id = 0; id < users_.size(); ++id) {
      if (!users_[id]) continue;
      visit(id);
      hand_over(id);
    }
    // The program's buffers are in the order in which they were named.
    std::ranges::sort(schedule_.outputs);
    return std::move(schedule_);
  }

 private:
  const Rehearsal& rehearsal(const Call& call) {
    return recording_.rehearse(*call.op, call.inputs, call.attributes, call.where, options_.target);
  }

  static bool is_replaced(const Rehearsal& rehearsal, const std::string& input) {
    return std::ranges::any_of(rehearsal.over, [&](const auto& pair) { return pair.second == input; });
  }

  bool takes_formula(const Call& call, const std::string& input) {
    return options_.fuse && std::ranges::find(call.op->inputs, input, &InputInfo::name)->read_once &&
           !is_replaced(rehearsal(call), input);
  }

  double elements(NodeId id) { return terms_.estimate(recording_.size(id)); }

  double demand(NodeId id) {
    const auto [in_order, through_views] = demands_[id];
    return through_views + (in_order || through_views == 0 ? elements(id) : 0);
  }

  void pass_demand(NodeId id, Demand& operand) {
    const Kind kind = recording_.nodes[id].kind;
    if (kind == Kind::slice || kind == Kind::transpose) {
      operand.through_views += demand(id);
    } else if (kind == Kind::reshape || kind == Kind::detach) {
      operand.through_views += demands_[id].through_views;
      operand.in_order = operand.in_order || demand(id) > demands_[id].through_views;
    } else {
      operand.in_order = true;
    }
  }

  void find_users() {
    const auto use = [&](NodeId id, NodeId user) {
      users_[id] = users_[id].value_or(user) == user ? user : memory;
    };
    for (const auto& [id, result] : results_) use(id, recording_.nodes[id].is_view() ? id : memory);
    for (NodeId id = users_.size(); id-- > 0;) {
      const Node& node = recording_.nodes[id];
      if (!users_[id]) continue;
      if (node.kind == Kind::formula && !options_.fuse) users_[id] = memory;
      const NodeId user = users_[id].value_or(memory);
      for (const auto& [hole, operand] : node.operands) {
        use(operand, user == memory && !node.is_view() ? id : user);
        pass_demand(id, demands_[operand]);
      }
      if (node.kind != Kind::result || !node.call) continue;
      const Call& call = recording_.calls[*node.call];
      use(call.first, memory);
      if (id != call.first) continue;
      for (const std::string& input : rehearsal(call).needed)
        use(call.inputs.at(input), takes_formula(call, input) ? id : memory);
    }
  }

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

  /// How many of the leaves are large transposed matrices.
  std::size_t turned(const std::vector<std::size_t>& numbers) {
    return static_cast<std::size_t>(std::ranges::count_if(numbers, [&](std::size_t number) {
      const auto& [slot, walk] = schedule_.leaf(number);
      return !schedule_.slots[slot].is_arange && is_turned(terms_, walk) &&
             terms_.estimate(terms_.product(walk.shape)) > few;
    }));
  }

  bool fits_a_kernel(Term formula) {
    return leaves(formula).size() <= most_leaves && cost(formula) <= most_cost &&
           turned(leaves(formula)) <= ops::most_tiles;
  }

  /// Whether views that overlap would have its kernel compute a costly value twice or more.
  bool is_repeated(NodeId id) {
    return elements(id) > few && demand(id) > 1.5 * elements(id) && cost(values_[id]) >= cost_of_math;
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
      if (users_[id] == memory ? !is_free(values_[id]) : is_repeated(id)) store(id);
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

  /// The formula with another walk for each leaf, if each has one.
  std::optional<Term> moved(Term formula, const std::function<std::optional<Term>(const Leaf&)>& move) {
    std::map<std::size_t, Term> loads;
    for (const std::size_t number : leaves(formula)) {
      const std::optional<Term> load = move(schedule_.leaf(number));
      if (!load) return std::nullopt;
      loads.emplace(number, *load);
    }
    return terms_.filled(formula, [&](std::size_t number) { return loads.at(number); });
  }

  std::optional<Term> load(SlotId slot, const std::optional<Strided>& walk) {
    return walk ? std::optional(schedule_.load(terms_, {slot, *walk})) : std::nullopt;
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
      return load(leaf.slot,
                  picked(terms_, leaf.walk, recording_.type(operand).shape, node.type.shape, node.picks));
    };
    std::optional<Term> value = moved(values_[operand], pick);
    if (!value || turned(leaves(*value)) > ops::most_tiles) {
      store(operand);
      value = moved(values_[operand], pick);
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
    const Rehearsal& rehearsed = rehearsal(call);
    Step step{id, call.op->id, call.where};
    for (const std::string& input : rehearsed.needed) {
      const NodeId operand = call.inputs.at(input);
      const std::vector<std::size_t> read = leaves(values_[operand]);
      const bool stays = takes_formula(call, input)
                             ? read.size() <= most_leaves_in_operand && turned(read) == 0
                             : !is_replaced(rehearsed, input) && is_plain(operand);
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
    if (!options_.fuse || !join_earlier(slot, value, earliest(id))) {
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

  /// Has the step that writes the latest leaf store the value too, or else the last, if it reads the same.
  bool join_earlier(SlotId slot, Term value, std::size_t earliest) {
    const std::vector<std::size_t> read = leaves(value);
    const Slot* latest = nullptr;
    for (const std::size_t leaf : read) {
      const Slot& source = schedule_.slots[schedule_.leaf(leaf).slot];
      if (source.step && (latest == nullptr || source.step > latest->step)) latest = &source;
    }
    if (latest != nullptr && latest->step >= earliest &&
        join(slot, value, latest->step.value_or(0), latest->group))
      return true;
    if (schedule_.steps.empty() || schedule_.steps.back().call || schedule_.steps.size() <= earliest)
      return false;
    const std::vector<std::size_t> shared = schedule_.leaves(terms_, schedule_.steps.back().groups.at(""));
    return std::ranges::find_first_of(read, shared) != read.end() &&
           join(slot, value, schedule_.steps.size() - 1, "");
  }

  /// For each position of the group, the position of `value` that reads what the group stores there.
  std::optional<Strided> order_in(const Group& group, std::size_t step, SlotId slot, Term value) {
    const Leaf all = schedule_.whole(terms_, slot);
    std::optional<Strided> order;
    for (const std::size_t number : leaves(value)) {
      const Leaf& leaf = schedule_.leaf(number);
      const Slot& source = schedule_.slots[leaf.slot];
      if (source.step != step) continue;
      const auto store =
          std::ranges::find(group.stores, leaf.slot, [](const Store& each) { return each.to.slot; });
      if (store == group.stores.end()) return std::nullopt;
      std::optional<Strided> own = all.walk;
      if (leaf != store->to) {
        own = inverse(terms_, leaf.walk, terms_.product(source.type.shape));
        if (own) own = reordered(terms_, *own, store->to.walk);
      }
      if (!own || (order && order != own)) return std::nullopt;
      order = own;
    }
    return order.value_or(all.walk);
  }

  /// Whether an op would be slower with this group in its store than with a kernel after it.
  bool slows(const Step& step, const Group& group) {
    const Sizes& shape = schedule_.slots[group.stores[0].to.slot].type.shape;
    const double stored = terms_.estimate(terms_.product(shape));
    if (stored <= few) return false;
    const auto is_in_rows = [&](const Leaf& leaf) { return keeps_rows(terms_, leaf.walk, shape); };
    const auto loads_rows = [&](std::size_t number) { return is_in_rows(schedule_.leaf(number)); };
    if (!std::ranges::all_of(group.stores, is_in_rows, &Store::to) ||
        !std::ranges::all_of(schedule_.leaves(terms_, group), loads_rows))
      return true;
    // On the CPU, a reduction or a pooling stores from a few lanes of a vector.
    if (!options_.target.is_cpu() || !step.call || step.operands.size() != 1) return false;
    const double read = elements(recording_.calls[*step.call].inputs.at(step.operands.begin()->first));
    return read > stored && read < long_row * stored && cost_of(terms_, values_of(group)) >= cost_of_math;
  }

  bool join(SlotId slot, Term value, std::size_t step, const std::string& name) {
    Group& group = schedule_.steps[step].groups.at(name);
    if (!group.over.empty()) return false;
    const std::optional<Strided> order = order_in(group, step, slot, value);
    // Stores that are not contiguous along the lanes would cost more than a kernel.
    if (!order || (!order->strides.empty() && terms_.fixed(order->strides.back()) != 1)) return false;
    const std::optional<Term> inside = moved(value, [&](const Leaf& leaf) -> std::optional<Term> {
      for (const Store& store : group.stores) {
        if (store.to.slot == leaf.slot) return store.value;
      }
      return load(leaf.slot, reordered(terms_, leaf.walk, *order));
    });
    if (!inside) return false;
    Group joined = group;
    joined.stores.push_back({{slot, *order}, *inside});
    std::set<SlotId> sources;
    const std::vector<std::size_t> read = schedule_.leaves(terms_, joined);
    for (const std::size_t leaf : read) sources.insert(schedule_.leaf(leaf).slot);
    if (turned(read) > ops::most_tiles) return false;
    if (sources.size() + joined.stores.size() > most_buffers / schedule_.steps[step].groups.size())
      return false;
    if (cost_of(terms_, values_of(joined)) > (group.given ? most_cost_in_op : most_cost)) return false;
    if (group.given ? slows(schedule_.steps[step], joined) : !schedule_.frame(terms_, joined)) return false;
    group = std::move(joined);
    schedule_.slots[slot].step = step;
    schedule_.slots[slot].group = name;
    return true;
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
  Schedule schedule_;
  std::multimap<NodeId, const Result*> results_;
  std::vector<User> users_;      ///< By node. One that has none is not needed.
  std::vector<Demand> demands_;  ///< By node.
  std::vector<Term> values_;     ///< By node: its formula over leaves.
  std::map<NodeId, SlotId> input_slots_;
  std::map<SlotId, std::size_t> free_from_;  ///< The first step that could overwrite it, as far as is known.
  std::map<std::pair<Term, Term>, Term> stored_;  ///< By a formula and its size, the load of it.
  std::set<SlotId> handed_;
};

}  // namespace

Schedule fuse(Recording& recording, const GraphOptions& options) { return Fusion(recording, options).run(); }

}  // namespace kiln::detail::graph
