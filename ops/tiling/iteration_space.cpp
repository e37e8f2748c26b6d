#include "ops/tiling/iteration_space.h"

#include <algorithm>
#include <limits>

#include "ops/core/shapes.h"

namespace kiln::ops {

namespace {

/// Whether `shape`, broadcast to `full`, moves along that axis of `full`.
bool moves_along(const Dims& shape, const Dims& full, std::size_t axis) {
  return axis + shape.size() >= full.size() && fixed(shape[axis + shape.size() - full.size()]) != 1;
}

/// A dimension that is a name is taken to be long.
std::int64_t count(const Dims& shape, const std::vector<std::size_t>& axes) {
  Dims dims;
  for (const std::size_t axis : axes) dims.push_back(shape[axis]);
  return fixed(product(dims)).value_or(std::numeric_limits<std::int64_t>::max());
}

}  // namespace

bool is_broadcast(const Dims& shape, const Dims& to) {
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (fixed(to[axis]) != 1 && !moves_along(shape, to, axis)) return true;
  }
  return false;
}

IterationSpace::IterationSpace(const ElementwiseLoop& loop, const Dims& kept, std::int64_t enough,
                               std::optional<bool> sums_lanes)
    : loop_(loop), level_of_(loop.shape.size(), Level::rows) {
  const Dims& shape = loop.shape;
  std::vector<std::size_t> kept_axes;  // Innermost first.
  std::vector<std::size_t> summed_axes;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (fixed(shape[axis]) == 1) continue;
    (moves_along(kept, shape, axis) ? kept_axes : summed_axes).push_back(axis);
  }
  for (const std::size_t axis : summed_axes) level_of_[axis] = Level::summed;

  // The innermost axis makes the loads contiguous, unless its kind has too few elements to fill a vector.
  constexpr std::int64_t too_few = 8;
  sums_lanes_ = !summed_axes.empty() && (kept_axes.empty() || summed_axes[0] > kept_axes[0]);
  const std::int64_t inner = count(shape, sums_lanes_ ? summed_axes : kept_axes);
  const std::int64_t other = count(shape, sums_lanes_ ? kept_axes : summed_axes);
  if (!summed_axes.empty() && inner < too_few && other > inner) sums_lanes_ = !sums_lanes_;
  sums_lanes_ = sums_lanes.value_or(sums_lanes_);
  for (const std::size_t axis : choose_lanes(sums_lanes_ ? summed_axes : kept_axes, enough))
    level_of_[axis] = Level::lanes;

  for (const Level level : {Level::rows, Level::summed, Level::lanes}) {
    sizes_[static_cast<std::size_t>(level)] = extent(level, 0, shape.size());
  }
  for (const View& input : loop.inputs) inputs_.push_back(prepare(input));
  for (const Sink& output : loop.outputs) outputs_.push_back(prepare(output));
}

std::vector<std::size_t> IterationSpace::choose_lanes(const std::vector<std::size_t>& candidates,
                                                      std::int64_t enough) const {
  std::vector<std::size_t> axes;
  bool is_contiguous = true;
  for (const std::size_t axis : candidates) {
    is_contiguous = is_contiguous && (axes.empty() || stays_contiguous(axis, axes.back()));
    if (!is_contiguous && enough != 0 && count(loop_.shape, axes) >= enough) break;
    axes.push_back(axis);
  }
  return axes;
}

/// Whether every operand can treat the two axes as one.
bool IterationSpace::stays_contiguous(std::size_t outer, std::size_t inner) const {
  if (loop_.body) return false;
  const Dims& shape = loop_.shape;
  for (std::size_t axis = outer + 1; axis < inner; ++axis) {
    if (fixed(shape[axis]) != 1) return false;
  }
  const auto merges = [&](const detail::Window& window) {
    const bool moves = moves_along(window.shape(), shape, inner);
    return moves == moves_along(window.shape(), shape, outer) && (!moves || window.is_dense());
  };
  return std::ranges::all_of(loop_.inputs, merges) && std::ranges::all_of(loop_.outputs, merges);
}

template <class Window>
IterationSpace::Operand<Window> IterationSpace::prepare(const Window& window) const {
  const Dims& full = loop_.shape;
  const Dims& own = window.shape();
  std::vector<Run> runs;
  Dims dims;
  bool can_extend = false;
  for (std::size_t axis = 0; axis < full.size(); ++axis) {
    if (fixed(full[axis]) == 1) continue;
    const bool moves = moves_along(own, full, axis);
    if (moves && can_extend && level_of_[axis] == level_of_[runs.back().last]) {
      runs.back().last = axis;
      dims.back() = dims.back() * full[axis];
    } else if (moves) {
      runs.push_back({axis, axis});
      dims.push_back(window.is_dense() ? full[axis] : own[axis + own.size() - full.size()]);
    }
    can_extend = moves && window.is_dense();
  }
  // The same expression as the loop's bound, so that the checks on the index are easily proven.
  for (std::size_t i = 0; i < runs.size() && window.is_dense(); ++i) {
    const Level level = level_of_[runs[i].first];
    const bool is_whole = fixed(extent(level, 0, runs[i].first)) == 1 &&
                          fixed(extent(level, runs[i].last + 1, full.size())) == 1;
    if (is_whole) dims[i] = size(level);
  }
  return {window.reshape(dims), runs};
}

/// The product of the axes in [from, to) that belong to the loop.
Expr IterationSpace::extent(Level level, std::size_t from, std::size_t to) const {
  Dims dims;
  for (std::size_t axis = from; axis < to; ++axis) {
    if (level_of_[axis] == level) dims.push_back(loop_.shape[axis]);
  }
  return product(dims);
}

Dims IterationSpace::indices(const std::vector<Run>& runs, const Counters& at) const {
  Dims result;
  for (const Run& run : runs) {
    const Level level = level_of_[run.first];
    Expr index = level == Level::rows ? at.row : level == Level::summed ? at.summed : at.lane;
    if (const Expr inner = extent(level, run.last + 1, level_of_.size()); fixed(inner) != 1)
      index = index / inner;
    if (fixed(extent(level, 0, run.first)) != 1) index = index % extent(level, run.first, run.last + 1);
    result.push_back(index);
  }
  return result;
}

/// An index for each axis of the loop.
Dims IterationSpace::position(const Counters& at) const {
  Dims result;
  for (std::size_t axis = 0; axis < level_of_.size(); ++axis)
    result.push_back(fixed(loop_.shape[axis]) == 1 ? cast(u32, 0) : indices({{axis, axis}}, at)[0]);
  return result;
}

Expr IterationSpace::visit(Kernel& k, const Counters& at) const {
  if (loop_.body) {
    loop_.body(k, position(at));
    return {};
  }
  std::vector<Expr> elements;
  elements.reserve(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) elements.push_back(k.let("x", load(i, at)));
  const std::vector<Expr> values = loop_.formula(elements);
  for (std::size_t i = 0; i < outputs_.size(); ++i) store(i, at, values.at(i));
  return values.back();
}

Expr IterationSpace::load(std::size_t input, const Counters& at) const {
  const auto& [view, runs] = inputs_.at(input);
  return cast(loop_.widens ? compute_type(view.dtype()) : view.dtype(), view.load(indices(runs, at)));
}

void IterationSpace::store(std::size_t output, const Counters& at, const Expr& value) const {
  const auto& [sink, runs] = outputs_.at(output);
  sink.store(indices(runs, at), value);
}

}  // namespace kiln::ops
