#include "ops/graph/epilogue_fusion.h"

#include <algorithm>
#include <set>

#include "ops/core/shapes.h"
#include "ops/graph/costs.h"
#include "ops/tiling/tiled_transpose.h"

namespace kiln::detail::graph {

namespace {

constexpr const char* another_order = "it reads the elements in another order, or more than once";

class EpilogueFusion {
 public:
  EpilogueFusion(Recording& recording, FusionPlan& plan, const Target& target)
      : recording_(recording), pool_(recording.pool), plan_(plan), target_(target) {}

  Refusal fuse_epilogue(SlotId slot, ExprId value, std::size_t earliest) {
    const std::vector<std::size_t> read = plan_.leaves(pool_, {&value, 1});
    const Slot* latest = nullptr;
    for (const std::size_t leaf : read) {
      const Slot& source = plan_.slots[plan_.leaf(leaf).slot];
      if (source.step && (latest == nullptr || source.step > latest->step)) latest = &source;
    }
    Refusal refusal = "the input that it updates is still to be read";
    if (latest != nullptr && latest->step >= earliest)
      refusal = join(slot, value, latest->step.value_or(0), latest->group);
    if (!refusal || plan_.steps.empty() || plan_.steps.back().call || plan_.steps.size() <= earliest)
      return refusal;
    const std::vector<std::size_t> shared = plan_.leaves(pool_, plan_.steps.back().groups.at(""));
    const bool joins_last = std::ranges::find_first_of(read, shared) != read.end() &&
                            !join(slot, value, plan_.steps.size() - 1, "");
    return joins_last ? std::nullopt : refusal;
  }

 private:
  /// For each position of the group, the position of `value` that reads what the group stores there.
  std::optional<Strided> order_in(const Group& group, std::size_t step, SlotId slot, ExprId value) {
    const Leaf all = plan_.whole(pool_, slot);
    std::optional<Strided> order;
    for (const std::size_t number : plan_.leaves(pool_, {&value, 1})) {
      const Leaf& leaf = plan_.leaf(number);
      const Slot& source = plan_.slots[leaf.slot];
      if (source.step != step) continue;
      const auto store =
          std::ranges::find(group.stores, leaf.slot, [](const Store& each) { return each.to.slot; });
      if (store == group.stores.end()) return std::nullopt;
      std::optional<Strided> own = all.walk;
      if (leaf != store->to) {
        own = inverse(pool_, leaf.walk, pool_.product(source.type.shape));
        if (own) own = reordered(pool_, *own, store->to.walk);
      }
      if (!own || (order && order != own)) return std::nullopt;
      order = own;
    }
    return order.value_or(all.walk);
  }

  /// Whether an op would be slower with this group in its store than with a kernel after it.
  bool slows(const Step& step, const Group& group) {
    const ExprIds& shape = plan_.slots[group.stores[0].to.slot].type.shape;
    const double stored = pool_.estimate(pool_.product(shape));
    if (stored <= few) return false;
    const auto is_in_rows = [&](const Leaf& leaf) { return keeps_rows(pool_, leaf.walk, shape); };
    const auto loads_rows = [&](std::size_t number) { return is_in_rows(plan_.leaf(number)); };
    if (!std::ranges::all_of(group.stores, is_in_rows, &Store::to) ||
        !std::ranges::all_of(plan_.leaves(pool_, group), loads_rows))
      return true;
    // On the CPU, a reduction or a pooling stores from a few lanes of a vector.
    if (ops::is_simt(target_) || !step.call || step.operands.size() != 1) return false;
    const double read =
        pool_.estimate(recording_.size(recording_.calls[*step.call].inputs.at(step.operands.begin()->first)));
    return read > stored && read < long_row * stored && cost_of(pool_, values_of(group)) >= cost_of_math;
  }

  Refusal join(SlotId slot, ExprId value, std::size_t step, const std::string& name) {
    Group& group = plan_.steps[step].groups.at(name);
    if (plan_.steps[step].is_constant != plan_.slots[slot].is_constant)
      return "only one of the two runs once";
    if (!group.over.empty()) return "the op before it works in place";
    const std::optional<Strided> order = order_in(group, step, slot, value);
    // Stores that are not contiguous along the lanes would cost more than a kernel.
    if (!order || (!order->strides.empty() && pool_.fixed(order->strides.back()) != 1)) return another_order;
    const std::optional<ExprId> inside =
        plan_.moved(pool_, value, [&](const Leaf& leaf) -> std::optional<ExprId> {
          for (const Store& store : group.stores) {
            if (store.to.slot == leaf.slot) return store.value;
          }
          return plan_.load(pool_, leaf.slot, reordered(pool_, leaf.walk, *order));
        });
    if (!inside) return another_order;
    Group joined = group;
    joined.stores.push_back({{slot, *order}, *inside});
    std::set<SlotId> sources;
    const std::vector<std::size_t> read = plan_.leaves(pool_, joined);
    for (const std::size_t leaf : read) sources.insert(plan_.leaf(leaf).slot);
    if (count_transposed(pool_, plan_, read) > ops::max_tiles)
      return "one kernel would transpose too many tensors";
    if (sources.size() + joined.stores.size() > max_buffers / plan_.steps[step].groups.size())
      return "one kernel would have too many buffers";
    if (cost_of(pool_, values_of(joined)) > (group.given ? max_cost_in_op : max_cost))
      return "it is too much arithmetic for an epilogue";
    if (group.given ? slows(plan_.steps[step], joined) : !plan_.frame(pool_, joined))
      return "it would slow the stores of the kernel before it";
    group = std::move(joined);
    plan_.slots[slot].step = step;
    plan_.slots[slot].group = name;
    return std::nullopt;
  }

  Recording& recording_;
  ExprPool& pool_;
  FusionPlan& plan_;
  const Target& target_;
};

}  // namespace

Refusal fuse_epilogue(Recording& recording, FusionPlan& plan, const Target& target, SlotId slot, ExprId value,
                      std::size_t earliest) {
  return EpilogueFusion(recording, plan, target).fuse_epilogue(slot, value, earliest);
}

}  // namespace kiln::detail::graph
