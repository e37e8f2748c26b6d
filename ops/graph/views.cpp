// Recording the views: reshape, transpose, broadcast, slice and detach.

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ir/core/module.h"
#include "ir/support/messages.h"
#include "ir/support/shape.h"
#include "ops/graph/recording.h"

namespace kiln {

using detail::fail;
using ir::Op;

namespace detail::graph {

namespace {

Node view_of(const Recording& recording, Node::Kind kind, NodeId x, const ExprIds& shape, Where where) {
  return {kind, {recording.type(x).dtype, shape}, where, {{0, x}}};
}

/// `view` of `x`, as a value with a gradient of its own even if it changes nothing.
Value distinct(Recording& recording, NodeId x, NodeId view, Where where) {
  if (view == x)
    view = recording.add(view_of(recording, Node::Kind::reshape, x, recording.type(x).shape, where));
  return Access::value(recording, view);
}

/// The positions that a slice takes.
struct Run {
  ExprId start, count;
};

/// Python's rule, for a positive step.
Run fixed_run(ExprPool& pool, std::int64_t size, const Slice& range) {
  const auto position = [&](std::int64_t index) {
    return index < 0 ? std::max(index, -size) + size : std::min(index, size);
  };
  const std::int64_t start = position(range.start.value_or(0)), end = position(range.end.value_or(size));
  return {pool.number(start), pool.number(end > start ? (end - start - 1) / range.step + 1 : 0)};
}

/// For a size that only a launch knows: the run, and the least size for which its positions exist. There is
/// none for a run from a position that counts from the end to one that does not.
std::optional<std::pair<Run, std::int64_t>> open_run(ExprPool& pool, ExprId size, const Slice& range) {
  constexpr auto most = static_cast<std::int64_t>(ir::limits::elements / 2);
  const std::int64_t start = range.start.value_or(0), end = range.end.value_or(0);
  const bool ends_at_back = !range.end || end < 0;
  if (std::min(start, end) < -most || std::max(start, end) > most || (start < 0 && !ends_at_back))
    return std::nullopt;
  const ExprId first = start < 0 ? pool.apply(Op::sub, size, pool.number(-start)) : pool.number(start);
  const bool spans = start >= 0 && ends_at_back;
  const ExprId length = spans ? pool.apply(Op::sub, size, pool.number(start - end))
                              : pool.number(std::max<std::int64_t>(end - start, 0));
  return std::pair{Run{first, pool.apply(Op::ceil_div, length, pool.number(range.step))},
                   spans ? start - end : std::max({start, -start, end})};
}

NodeId slice(Recording& recording, NodeId x, std::size_t axis, Slice range, Where where) {
  ExprPool& pool = recording.pool;
  Attributes attributes = {{"axes", axis}, {"step", range.step}};
  if (range.start) attributes.set("start", *range.start);
  if (range.end) attributes.set("end", *range.end);
  const auto by_kernel = [&] { return recording.call("slice", {x}, attributes, where); };
  if (range.step <= 0 || static_cast<std::uint64_t>(range.step) > ir::limits::elements) return by_kernel();

  Node node = view_of(recording, Node::Kind::slice, x, recording.type(x).shape, where);
  const ExprId size = node.type.shape[axis];
  Run run{};
  if (const std::optional<std::int64_t> number = pool.fixed(size)) {
    run = fixed_run(pool, *number, range);
  } else if (const auto open = open_run(pool, size, range)) {
    run = open->first;
    if (open->second > 0) {
      node.requirements.push_back({pool.apply(Op::ge, size, pool.number(open->second)),
                                   fmt::format("slice: {} must have at least {} along axis {}",
                                               recording.format(node.type), open->second, axis)});
    }
  } else {
    return by_kernel();
  }
  node.type.shape[axis] = run.count;
  for (std::size_t each = 0; each < node.type.shape.size(); ++each) node.picks.push_back({each});
  node.picks[axis] = {axis, range.step, run.start};
  // The gradient is the op's.
  const OpDef& op = recording.op("slice", where);
  node.call = recording.calls.size();
  const NodeId id = recording.add(std::move(node));
  recording.calls.push_back({&op, attributes, where, {{"input", x}}, {{"out", id}}, id});
  return id;
}

}  // namespace

NodeId Recording::reshape(NodeId x, const ExprIds& shape, Where where) {
  if (shape == type(x).shape) return x;
  Node node = view_of(*this, Node::Kind::reshape, x, shape, where);
  expect_equal(node, size(x), pool.product(shape),
               fmt::format("reshape: {} does not have the elements of {}", format(type(x)), format(shape)),
               "give a shape with the same number of elements.");
  return add(std::move(node));
}

NodeId Recording::transpose(NodeId x, const std::vector<std::size_t>& axes, Where where) {
  Node node = view_of(*this, Node::Kind::transpose, x, {}, where);
  for (const std::size_t axis : axes) {
    node.type.shape.push_back(type(x).shape[axis]);
    node.picks.push_back({axis});
  }
  return add(std::move(node));
}

NodeId Recording::broadcast(NodeId x, const ExprIds& shape, Where where) {
  const ExprIds& own = type(x).shape;
  if (shape == own) return x;
  const std::string message = fmt::format("{} does not broadcast to {}", format(type(x)), format(shape));
  const std::string fix = "counting from the last axis, keep each dimension as it is; only a 1 may grow.";
  if (own.size() > shape.size()) fail(where, ErrorCode::shape_mismatch, message, fix);
  Node node = view_of(*this, Node::Kind::broadcast, x, shape, where);
  const std::size_t added = shape.size() - own.size();
  node.picks.resize(shape.size());
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (pool.fixed(own[axis]) == 1) continue;
    expect_equal(node, own[axis], shape[added + axis], message, fix);
    node.picks[added + axis].axis = axis;
  }
  return add(std::move(node));
}

}  // namespace detail::graph

using graph::Access;

Value detach(const Value& x, const Site& site) {
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(x, where);
  const graph::NodeId id = Access::node(recording, x, where);
  return Access::value(recording, recording.add(graph::view_of(recording, graph::Node::Kind::detach, id,
                                                               recording.type(id).shape, where)));
}

Value reshape(const Value& x, const std::vector<Dim>& shape, const Site& site) {
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(x, where);
  const graph::NodeId id = Access::node(recording, x, where);
  std::vector<Dim> known = shape;
  const auto rest = std::ranges::find(known, std::optional<std::int64_t>(-1), &Dim::number);
  if (rest != known.end()) *rest = 1;
  detail::ExprIds sizes = Access::sizes(recording, known, where);
  if (rest != known.end()) {
    detail::ExprPool& pool = recording.pool;
    const detail::ExprId all = recording.size(id), others = pool.product(sizes);
    if (pool.fixed(others) == 0) {
      fail(where, ErrorCode::shape_mismatch, "reshape: beside a dimension of 0, a -1 could be any size",
           "give that dimension as a number.");
    }
    sizes[static_cast<std::size_t>(rest - known.begin())] =
        pool.quotient(all, others).value_or(pool.apply(Op::div, all, others));
  }
  return graph::distinct(recording, id, recording.reshape(id, sizes, where), where);
}

Value transpose(const Value& x, const std::vector<int>& axes, const Site& site) {
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(x, where);
  const graph::NodeId id = Access::node(recording, x, where);
  std::vector<std::size_t> order;
  order.reserve(axes.size());
  for (const int axis : axes) order.push_back(graph::axis_of(recording, id, axis, where));
  const std::size_t rank = recording.type(id).shape.size();
  if (order.size() != rank || std::set(order.begin(), order.end()).size() != rank) {
    fail(where, ErrorCode::invalid_argument,
         fmt::format("transpose: {} is not an order of the axes of {}",
                     ir::format_shape(Shape(axes.begin(), axes.end())), x.to_string()),
         fmt::format("list each of its {} axes once.", rank));
  }
  return Access::value(recording, recording.transpose(id, order, where));
}

Value broadcast(const Value& x, const std::vector<Dim>& shape, const Site& site) {
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(x, where);
  const graph::NodeId id = Access::node(recording, x, where);
  return graph::distinct(recording, id,
                         recording.broadcast(id, Access::sizes(recording, shape, where), where), where);
}

Value slice(const Value& x, int axis, const Slice& range, const Site& site) {
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(x, where);
  const graph::NodeId id = Access::node(recording, x, where);
  return Access::value(recording,
                       graph::slice(recording, id, graph::axis_of(recording, id, axis, where), range, where));
}

std::vector<Value> split(const Value& x, int axis, const std::vector<std::int64_t>& lengths,
                         const Site& site) {
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(x, where);
  const graph::NodeId id = Access::node(recording, x, where);
  const std::size_t along = graph::axis_of(recording, id, axis, where);
  std::int64_t total = 0;
  for (const std::int64_t length : lengths) {
    if (static_cast<std::uint64_t>(length) > ir::limits::elements) {
      fail(where, ErrorCode::invalid_size, fmt::format("split: a length is {}", length),
           "give lengths from 0 to 2^32 - 1.");
    }
    total += length;
  }
  graph::Node whole =
      graph::view_of(recording, graph::Node::Kind::reshape, id, recording.type(id).shape, where);
  const detail::ExprId size = std::exchange(whole.type.shape[along], Access::size(recording, total, where));
  recording.expect_equal(
      whole, size, whole.type.shape[along],
      fmt::format("split: the lengths add up to {}, but the value is {}", total, x.to_string()),
      fmt::format("give lengths that add up to its axis {}.", along));
  const graph::NodeId source = whole.requirements.empty() ? id : recording.add(std::move(whole));
  std::vector<Value> parts;
  std::int64_t start = 0;
  for (const std::int64_t length : lengths) {
    parts.push_back(
        Access::value(recording, graph::slice(recording, source, along, {start, start + length}, where)));
    start += length;
  }
  return parts;
}

}  // namespace kiln
