#include "ops/graph/fusion_plan.h"

#include <algorithm>

namespace kiln::detail::graph {

std::size_t FusionPlan::number(const Leaf& leaf) {
  const auto [place, is_new] = numbers_.emplace(leaf, leaves_.size());
  if (is_new) leaves_.push_back(&place->first);
  return place->second;
}

std::optional<ExprId> FusionPlan::moved(ExprPool& pool, ExprId formula,
                                        const std::function<std::optional<ExprId>(const Leaf&)>& move) const {
  std::map<std::size_t, ExprId> loads;
  for (const std::size_t number : leaves(pool, {&formula, 1})) {
    const std::optional<ExprId> other = move(leaf(number));
    if (!other) return std::nullopt;
    loads.emplace(number, *other);
  }
  return pool.filled(formula, [&](std::size_t number) { return loads.at(number); });
}

std::optional<SlotId> FusionPlan::slot_of(ExprPool& pool, ExprId formula) const {
  if (!pool[formula].is_hole()) return std::nullopt;
  const Leaf& read = leaf(pool[formula].bits);
  if (slots[read.slot].is_arange || read != whole(pool, read.slot)) return std::nullopt;
  return read.slot;
}

std::vector<std::size_t> FusionPlan::leaves(const ExprPool& pool, std::span<const ExprId> formulas) const {
  std::vector<std::size_t> numbers;
  for (const ExprId term : pool.under(formulas)) {
    if (pool[term].is_hole()) numbers.push_back(pool[term].bits);
  }
  return numbers;
}

std::vector<std::size_t> FusionPlan::leaves(const ExprPool& pool, const Group& group) const {
  std::vector<std::size_t> numbers = leaves(pool, values_of(group));
  if (group.given) std::erase(numbers, *group.given);
  return numbers;
}

std::optional<ExprIds> FusionPlan::frame(ExprPool& pool, const Group& group) const {
  std::vector<const Strided*> walks;
  for (const std::size_t number : leaves(pool, group)) walks.push_back(&leaf(number).walk);
  for (const Store& store : group.stores) walks.push_back(&store.to.walk);
  std::vector<const ExprIds*> shapes;
  shapes.reserve(walks.size() + group.stores.size());
  for (const Strided* walk : walks) shapes.push_back(&walk->shape);
  for (const Store& store : group.stores) shapes.push_back(&slots[store.to.slot].type.shape);
  for (const ExprIds* shape : shapes) {
    const auto fits = [&](const Strided* walk) { return strides_over(pool, *walk, *shape).has_value(); };
    if (std::ranges::all_of(walks, fits)) return *shape;
  }
  return std::nullopt;
}

Step FusionPlan::storing(ExprPool& pool, SlotId slot, ExprId value) const {
  Step step{.name = slots[slot].name, .where = slots[slot].where, .is_constant = slots[slot].is_constant};
  step.groups[""].stores.push_back({whole(pool, slot), value});
  return step;
}

std::vector<ExprId> values_of(const Group& group) {
  std::vector<ExprId> values;
  values.reserve(group.stores.size());
  for (const Store& store : group.stores) values.push_back(store.value);
  return values;
}

}  // namespace kiln::detail::graph
