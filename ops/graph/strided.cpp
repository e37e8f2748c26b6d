#include "ops/graph/strided.h"

#include <algorithm>

#include "ops/tiling/tiled_transpose.h"

namespace kiln::detail::graph {

namespace {

using Order = std::vector<std::size_t>;

/// The walk's axes in the order of memory, outermost first, if it leaves no gap and visits nothing twice.
std::optional<Order> memory_order(ExprPool& pool, const Strided& walk) {
  if (pool.fixed(walk.offset) != 0) return std::nullopt;
  Order order;
  ExprId stride = pool.number(1);
  while (order.size() < walk.shape.size()) {
    const auto next = std::ranges::find(walk.strides, stride);
    if (next == walk.strides.end()) return std::nullopt;
    order.insert(order.begin(), static_cast<std::size_t>(next - walk.strides.begin()));
    stride = pool.times(stride, walk.shape[order[0]]);
  }
  return order;
}

ExprIds in_order(const ExprIds& sizes, const Order& order) {
  ExprIds result;
  for (const std::size_t axis : order) result.push_back(sizes[axis]);
  return result;
}

}  // namespace

Strided strided(ExprPool& pool, const ExprIds& shape, const ExprIds& strides, ExprId offset) {
  if (pool.fixed(pool.product(shape)) == 0) return {{pool.number(0)}, {pool.number(1)}, pool.number(0)};
  Strided walk{.offset = offset};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (pool.fixed(shape[axis]) == 1) continue;
    if (!walk.shape.empty() && walk.strides.back() == pool.times(strides[axis], shape[axis])) {
      walk.shape.back() = pool.times(walk.shape.back(), shape[axis]);
      walk.strides.back() = strides[axis];
    } else {
      walk.shape.push_back(shape[axis]);
      walk.strides.push_back(strides[axis]);
    }
  }
  return walk;
}

Strided dense(ExprPool& pool, ExprId size) { return strided(pool, {size}, {pool.number(1)}, pool.number(0)); }

ExprIds dense_strides(ExprPool& pool, const ExprIds& shape) {
  ExprIds strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(pool.product(std::span(shape).subspan(axis + 1)));
  return strides;
}

std::optional<ExprIds> strides_over(ExprPool& pool, const Strided& walk, const ExprIds& shape) {
  ExprIds strides(shape.size(), pool.number(0));
  if (walk.shape.empty()) return strides;
  std::size_t own = walk.shape.size() - 1;
  ExprId covered = pool.number(1);  // Of that axis.
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (pool.fixed(shape[axis]) == 1) continue;
    strides[axis] = pool.times(walk.strides[own], covered);
    covered = pool.times(covered, shape[axis]);
    // The outermost axis takes all that is left, which may be its size only at launch.
    if (own == 0) continue;
    if (!pool.quotient(walk.shape[own], covered)) return std::nullopt;
    if (covered != walk.shape[own]) continue;
    --own;
    covered = pool.number(1);
  }
  return own == 0 ? std::optional(strides) : std::nullopt;
}

bool is_scattered(const ExprPool& pool, const Strided& walk) {
  return !walk.strides.empty() && pool.fixed(walk.strides.back()).value_or(2) > 1;
}

bool is_transposed(const ExprPool& pool, const Strided& walk) {
  const std::size_t rank = walk.shape.size();
  return rank >= 2 && is_scattered(pool, walk) && pool.fixed(walk.strides[rank - 2]) == 1 &&
         std::min(pool.estimate(walk.shape[rank - 2]), pool.estimate(walk.shape[rank - 1])) >=
             ops::shortest_tiled_side;
}

bool keeps_rows(ExprPool& pool, const Strided& walk, const ExprIds& shape) {
  if (is_scattered(pool, walk)) return false;
  const auto row =
      std::find_if(shape.rbegin(), shape.rend(), [&](ExprId size) { return pool.fixed(size) != 1; });
  return walk.shape.size() <= 1 || row == shape.rend() || pool.quotient(walk.shape.back(), *row);
}

std::optional<Strided> picked(ExprPool& pool, const Strided& walk, const ExprIds& from, const ExprIds& to,
                              const std::vector<Pick>& picks) {
  const std::optional<ExprIds> before = strides_over(pool, walk, from);
  if (!before) return std::nullopt;
  ExprIds strides;
  ExprId offset = walk.offset;
  for (const Pick& pick : picks) {
    const ExprId stride = pick.axis ? (*before)[*pick.axis] : pool.number(0);
    strides.push_back(pool.times(stride, pool.number(pick.step)));
    if (pick.start) offset = pool.apply(ir::Op::add, offset, pool.times(*pick.start, stride));
  }
  return strided(pool, to, strides, offset);
}

std::optional<Strided> inverse(ExprPool& pool, const Strided& walk, ExprId size) {
  const std::optional<Order> order = memory_order(pool, walk);
  if (!order || pool.product(walk.shape) != size) return std::nullopt;
  return strided(pool, in_order(walk.shape, *order), in_order(dense_strides(pool, walk.shape), *order),
                 walk.offset);
}

std::optional<Strided> reordered(ExprPool& pool, const Strided& walk, const Strided& order) {
  if (order.shape.size() <= 1) return walk;
  const std::optional<Order> axes = memory_order(pool, order);
  if (!axes) return std::nullopt;
  std::vector<Pick> picks(axes->size());
  for (std::size_t i = 0; i < axes->size(); ++i) picks[(*axes)[i]].axis = i;
  return picked(pool, walk, in_order(order.shape, *axes), order.shape, picks);
}

}  // namespace kiln::detail::graph
