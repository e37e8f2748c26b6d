#include "ops/graph/schedule.h"

#include <algorithm>

namespace kiln::detail::graph {

std::size_t Schedule::number(const Leaf& leaf) {
  const auto [place, is_new] = numbers_.emplace(leaf, leaves_.size());
  if (is_new) leaves_.push_back(&place->first);
  return place->second;
}

std::optional<Term> Schedule::moved(Terms& terms, Term formula,
                                    const std::function<std::optional<Term>(const Leaf&)>& move) const {
  std::map<std::size_t, Term> loads;
  for (const std::size_t number : leaves(terms, {&formula, 1})) {
    const std::optional<Term> other = move(leaf(number));
    if (!other) return std::nullopt;
    loads.emplace(number, *other);
  }
  return terms.filled(formula, [&](std::size_t number) { return loads.at(number); });
}

std::optional<SlotId> Schedule::slot_of(Terms& terms, Term formula) const {
  if (!terms[formula].is_hole()) return std::nullopt;
  const Leaf& read = leaf(terms[formula].bits);
  if (slots[read.slot].is_arange || read != whole(terms, read.slot)) return std::nullopt;
  return read.slot;
}

std::vector<std::size_t> Schedule::leaves(const Terms& terms, std::span<const Term> formulas) const {
  std::vector<std::size_t> numbers;
  for (const Term term : terms.under(formulas)) {
    if (terms[term].is_hole()) numbers.push_back(terms[term].bits);
  }
  return numbers;
}

std::vector<std::size_t> Schedule::leaves(const Terms& terms, const Group& group) const {
  std::vector<std::size_t> numbers = leaves(terms, values_of(group));
  if (group.given) std::erase(numbers, *group.given);
  return numbers;
}

std::optional<Sizes> Schedule::frame(Terms& terms, const Group& group) const {
  std::vector<const Strided*> walks;
  for (const std::size_t number : leaves(terms, group)) walks.push_back(&leaf(number).walk);
  for (const Store& store : group.stores) walks.push_back(&store.to.walk);
  std::vector<const Sizes*> shapes;
  shapes.reserve(walks.size() + group.stores.size());
  for (const Strided* walk : walks) shapes.push_back(&walk->shape);
  for (const Store& store : group.stores) shapes.push_back(&slots[store.to.slot].type.shape);
  for (const Sizes* shape : shapes) {
    const auto fits = [&](const Strided* walk) { return strides_over(terms, *walk, *shape).has_value(); };
    if (std::ranges::all_of(walks, fits)) return *shape;
  }
  return std::nullopt;
}

Step Schedule::storing(Terms& terms, SlotId slot, Term value) const {
  Step step{.name = slots[slot].name, .where = slots[slot].where};
  step.groups[""].stores.push_back({whole(terms, slot), value});
  return step;
}

std::vector<Term> values_of(const Group& group) {
  std::vector<Term> values;
  values.reserve(group.stores.size());
  for (const Store& store : group.stores) values.push_back(store.value);
  return values;
}

}  // namespace kiln::detail::graph
