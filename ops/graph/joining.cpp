#include "ops/graph/joining.h"

#include <algorithm>
#include <set>

#include "ops/graph/costs.h"
#include "ops/transposed.h"

namespace kiln::detail::graph {

namespace {

class Joining {
 public:
  Joining(Recording& recording, Schedule& schedule, const Target& target)
      : recording_(recording), terms_(recording.terms), schedule_(schedule), target_(target) {}

  bool join_earlier(SlotId slot, Term value, std::size_t earliest) {
    const std::vector<std::size_t> read = schedule_.leaves(terms_, {&value, 1});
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

 private:
  /// For each position of the group, the position of `value` that reads what the group stores there.
  std::optional<Strided> order_in(const Group& group, std::size_t step, SlotId slot, Term value) {
    const Leaf all = schedule_.whole(terms_, slot);
    std::optional<Strided> order;
    for (const std::size_t number : schedule_.leaves(terms_, {&value, 1})) {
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
    if (!target_.is_cpu() || !step.call || step.operands.size() != 1) return false;
    const double read = terms_.estimate(
        recording_.size(recording_.calls[*step.call].inputs.at(step.operands.begin()->first)));
    return read > stored && read < long_row * stored && cost_of(terms_, values_of(group)) >= cost_of_math;
  }

  bool join(SlotId slot, Term value, std::size_t step, const std::string& name) {
    Group& group = schedule_.steps[step].groups.at(name);
    if (!group.over.empty()) return false;
    const std::optional<Strided> order = order_in(group, step, slot, value);
    // Stores that are not contiguous along the lanes would cost more than a kernel.
    if (!order || (!order->strides.empty() && terms_.fixed(order->strides.back()) != 1)) return false;
    const std::optional<Term> inside =
        schedule_.moved(terms_, value, [&](const Leaf& leaf) -> std::optional<Term> {
          for (const Store& store : group.stores) {
            if (store.to.slot == leaf.slot) return store.value;
          }
          return schedule_.load(terms_, leaf.slot, reordered(terms_, leaf.walk, *order));
        });
    if (!inside) return false;
    Group joined = group;
    joined.stores.push_back({{slot, *order}, *inside});
    std::set<SlotId> sources;
    const std::vector<std::size_t> read = schedule_.leaves(terms_, joined);
    for (const std::size_t leaf : read) sources.insert(schedule_.leaf(leaf).slot);
    if (turned(terms_, schedule_, read) > ops::most_tiles) return false;
    if (sources.size() + joined.stores.size() > most_buffers / schedule_.steps[step].groups.size())
      return false;
    if (cost_of(terms_, values_of(joined)) > (group.given ? most_cost_in_op : most_cost)) return false;
    if (group.given ? slows(schedule_.steps[step], joined) : !schedule_.frame(terms_, joined)) return false;
    group = std::move(joined);
    schedule_.slots[slot].step = step;
    schedule_.slots[slot].group = name;
    return true;
  }

  Recording& recording_;
  Terms& terms_;
  Schedule& schedule_;
  const Target& target_;
};

}  // namespace

bool join_earlier(Recording& recording, Schedule& schedule, const Target& target, SlotId slot, Term value,
                  std::size_t earliest) {
  return Joining(recording, schedule, target).join_earlier(slot, value, earliest);
}

}  // namespace kiln::detail::graph
