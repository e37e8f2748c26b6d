#include "ops/graph/strided.h"

#include <algorithm>

#include "ops/transposed.h"

namespace kiln::detail::graph {

namespace {

using Order = std::vector<std::size_t>;

/// The walk's axes in the order of memory, outermost first, if it leaves no gap and visits nothing twice.
std::optional<Order> memory_order(Terms& terms, const Strided& walk) {
  if (terms.fixed(walk.offset) != 0) return std::nullopt;
  Order order;
  Term stride = terms.number(1);
  while (order.size() < walk.shape.size()) {
    const auto next = std::ranges::find(walk.strides, stride);
    if (next == walk.strides.end()) return std::nullopt;
    order.insert(order.begin(), static_cast<std::size_t>(next - walk.strides.begin()));
    stride = terms.times(stride, walk.shape[order[0]]);
  }
  return order;
}

Sizes in_order(const Sizes& sizes, const Order& order) {
  Sizes result;
  for (const std::size_t axis : order) result.push_back(sizes[axis]);
  return result;
}

}  // namespace

Strided strided(Terms& terms, const Sizes& shape, const Sizes& strides, Term offset) {
  if (terms.fixed(terms.product(shape)) == 0) return {{terms.number(0)}, {terms.number(1)}, terms.number(0)};
  Strided walk{.offset = offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (terms.fixed(shape[axis]) == 1) continue;
    if (!walk.shape.empty() && walk.strides.back() == terms.times(strides[axis], shape[axis])) {
      walk.shape.back() = terms.times(walk.shape.back(), shape[axis]);
      walk.strides.back() = strides[axis];
    } else {
      walk.shape.push_back(shape[axis]);
      walk.strides.push_back(strides[axis]);
    }
  }
  return walk;
}

Strided dense(Terms& terms, Term size) { return strided(terms, {size}, {terms.number(1)}, terms.number(0)); }

Sizes dense_strides(Terms& terms, const Sizes& shape) {
  Sizes strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(terms.product(std::span(shape).subspan(axis + 1)));
  return strides;
}

std::optional<Sizes> strides_over(Terms& terms, const Strided& walk, const Sizes& shape) {
  Sizes strides(shape.size(), terms.number(0));
  if (walk.shape.empty()) return strides;
  std::size_t own = walk.shape.size() - 1;
  Term covered = terms.number(1);  // Of that axis.
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (terms.fixed(shape[axis]) == 1) continue;
    strides[axis] = terms.times(walk.strides[own], covered);
    covered = terms.times(covered, shape[axis]);
    // The outermost axis takes all that is left, which may be its size only at launch.
    if (own == 0) continue;
    if (!terms.quotient(walk.shape[own], covered)) return std::nullopt;
    if (covered != walk.shape[own]) continue;
    --own;
    covered = terms.number(1);
  }
  return own == 0 ? std::optional(strides) : std::nullopt;
}

bool is_scattered(const Terms& terms, const Strided& walk) {
  return !walk.strides.empty() && terms.fixed(walk.strides.back()).value_or(2) > 1;
}

bool is_turned(const Terms& terms, const Strided& walk) {
  const std::size_t rank = walk.shape.size();
  return rank >= 2 && is_scattered(terms, walk) && terms.fixed(walk.strides[rank - 2]) == 1 &&
         std::min(terms.estimate(walk.shape[rank - 2]), terms.estimate(walk.shape[rank - 1])) >=
             ops::shortest_tiled_side;
}

bool keeps_rows(Terms& terms, const Strided& walk, const Sizes& shape) {
  if (is_scattered(terms, walk)) return false;
  const auto row =
      std::find_if(shape.rbegin(), shape.rend(), [&](Term size) { return terms.fixed(size) != 1; });
  return walk.shape.size() <= 1 || row == shape.rend() || terms.quotient(walk.shape.back(), *row);
}

std::optional<Strided> picked(Terms& terms, const Strided& walk, const Sizes& from, const Sizes& to,
                              const std::vector<Pick>& picks) {
  const std::optional<Sizes> before = strides_over(terms, walk, from);
  if (!before) return std::nullopt;
  Sizes strides;
  Term offset = walk.offset;
  for (const Pick& pick : picks) {
    const Term stride = pick.axis ? (*before)[*pick.axis] : terms.number(0);
    strides.push_back(terms.times(stride, terms.number(pick.step)));
    if (pick.start) offset = terms.apply(ir::Op::add, offset, terms.times(*pick.start, stride));
  }
  return strided(terms, to, strides, offset);
}

std::optional<Strided> inverse(Terms& terms, const Strided& walk, Term size) {
  const std::optional<Order> order = memory_order(terms, walk);
  if (!order || terms.product(walk.shape) != size) return std::nullopt;
  return strided(terms, in_order(walk.shape, *order), in_order(dense_strides(terms, walk.shape), *order),
                 walk.offset);
}

std::optional<Strided> reordered(Terms& terms, const Strided& walk, const Strided& order) {
  if (order.shape.size() <= 1) return walk;
  const std::optional<Order> axes = memory_order(terms, order);
  if (!axes) return std::nullopt;
  std::vector<Pick> picks(axes->size());
  for (std::size_t i = 0; i < axes->size(); ++i) picks[(*axes)[i]].axis = i;
  return picked(terms, walk, in_order(order.shape, *axes), order.shape, picks);
}

}  // namespace kiln::detail::graph
