// The public handles: Dim, Value and Graph, and calls of ops.

#include <algorithm>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ir/core/module.h"
#include "ir/core/reject.h"
#include "ir/support/float_mode.h"
#include "ops/core/shapes.h"
#include "ops/graph/fusion_plan.h"

namespace kiln {

using detail::fail;
using detail::Where;
using graph::Access;
using graph::Node;
using graph::NodeId;
using graph::Recording;

namespace {

void expect_same_graph(const Recording& own, const Recording& other, const char* what, Where where) {
  if (&own == &other) return;
  fail(where, ErrorCode::invalid_argument,
       fmt::format("a {} of the graph {} is used in another, {}", what, ir::in_quotes(other.name),
                   ir::in_quotes(own.name)),
       "make it again in this graph: graphs share nothing.");
}

/// The graph of the first value that is given.
Recording& recording_of(std::string_view op, const std::vector<Value>& values, Where where) {
  const auto given = std::ranges::find_if_not(values, Access::is_absent);
  if (given != values.end()) return Access::recording(*given, where);
  fail(where, ErrorCode::missing_argument, fmt::format("{}: it is given no value", op),
       "give it one that Graph::input or another op has made.");
}

}  // namespace

Recording& Access::recording(const Value& value, Where where) {
  if (value.recording_) return *value.recording_;
  fail(where, ErrorCode::invalid_argument, "a Value is used that has none",
       "assign it one first, and do not use one that has been moved from.");
}

NodeId Access::node(Recording& recording, const Value& value, Where where) {
  expect_same_graph(recording, Access::recording(value, where), "value", where);
  return value.id_;
}

Value Access::value(Recording& recording, NodeId id) {
  Value value;
  value.recording_ = recording.shared_from_this();
  value.id_ = id;
  return value;
}

detail::ExprId Access::size(Recording& recording, const Dim& dim, Where where) {
  if (const auto* name = std::get_if<std::string>(&dim.size_)) return recording.named_size(*name, where);
  if (const auto* derived = std::get_if<Dim::Derived>(&dim.size_); derived != nullptr && derived->first) {
    expect_same_graph(recording, *derived->first, "dimension", where);
    return static_cast<detail::ExprId>(derived->second);
  }
  const std::int64_t number = dim.number().value_or(-1);
  if (static_cast<std::uint64_t>(number) <= ir::limits::elements) return recording.pool.number(number);
  fail(where, ErrorCode::invalid_size,
       fmt::format("a dimension is {}, but must be from 0 to 2^32 - 1", number),
       "give a size in that range, or a name for one that only a launch knows. `reshape` takes one -1.");
}

detail::ExprIds Access::sizes(Recording& recording, const std::vector<Dim>& shape, Where where) {
  detail::ExprIds sizes;
  for (const Dim& dim : shape) sizes.push_back(size(recording, dim, where));
  return sizes;
}

Dim Access::dim(Recording& recording, detail::ExprId size) {
  if (const std::optional<std::int64_t> number = recording.pool.fixed(size)) return *number;
  if (const std::string& name = recording.pool[size].name; !name.empty()) return name;
  return Dim(Dim::Derived(recording.shared_from_this(), static_cast<std::size_t>(size)));
}

std::optional<std::int64_t> Dim::number() const {
  const auto* number = std::get_if<std::int64_t>(&size_);
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

DType Value::dtype(const Site& site) const {
  return Access::recording(*this, detail::where_of(site)).type(id_).dtype;
}

std::vector<Dim> Value::shape(const Site& site) const {
  Recording& recording = Access::recording(*this, detail::where_of(site));
  std::vector<Dim> dims;
  for (const detail::ExprId size : recording.type(id_).shape) dims.push_back(Access::dim(recording, size));
  return dims;
}

Dim Value::dim(int axis, const Site& site) const {
  const Where where = detail::where_of(site);
  return shape(site)[graph::axis_of(Access::recording(*this, where), id_, axis, where)];
}

std::string Value::to_string() const {
  return recording_ ? recording_->format(recording_->type(id_)) : "no value";
}

Graph::Graph(const std::string& name, Registry registry, const Site& site)
    : recording_(std::make_shared<Recording>(name, std::move(registry), detail::where_of(site))) {}

Value Graph::input(const std::string& name, DType type, const std::vector<Dim>& shape, const Site& site) {
  const Where where = detail::where_of(site);
  const NodeId id = recording_->add({.kind = Node::Kind::input,
                                     .type = {type, Access::sizes(*recording_, shape, where)},
                                     .where = where,
                                     .name = name});
  try {
    recording_->claim(name, where);
  } catch (const Error&) {
    recording_->nodes.pop_back();
    throw;
  }
  return Access::value(*recording_, id);
}

Value Graph::input(const std::string& name, const Tensor& like, const Site& site) {
  return input(name, like.dtype(), std::vector<Dim>(like.shape().begin(), like.shape().end()), site);
}

Value Graph::weight(const std::string& name, DType type, const std::vector<Dim>& shape, const Site& site) {
  Value value = input(name, type, shape, site);
  recording_->nodes.back().is_weight = true;
  return value;
}

Value Graph::weight(const std::string& name, const Tensor& like, const Site& site) {
  return weight(name, like.dtype(), std::vector<Dim>(like.shape().begin(), like.shape().end()), site);
}

Value Graph::constant(DType type, Scalar value, const std::vector<Dim>& shape, const Site& site) {
  const Where where = detail::where_of(site);
  return Access::value(*recording_,
                       recording_->constant(type, value, Access::sizes(*recording_, shape, where), where));
}

Value Graph::arange(DType type, const Dim& size, const Site& site) {
  const Where where = detail::where_of(site);
  if (type == boolean)
    fail(where, ErrorCode::type_mismatch, "arange: bool cannot count", "give a number type.");
  return Access::value(
      *recording_,
      recording_->add({Node::Kind::arange, {type, {Access::size(*recording_, size, where)}}, where}));
}

void Graph::output(const std::string& name, const Value& value, const Site& site) {
  const Where where = detail::where_of(site);
  const NodeId id = Access::node(*recording_, value, where);
  recording_->claim(name, where);
  recording_->results.push_back({name, id, where});
}

void Graph::update(const Value& input, const Value& value, const Site& site) {
  const Where where = detail::where_of(site);
  Recording& recording = *recording_;
  const NodeId target = Access::node(recording, input, where), id = Access::node(recording, value, where);
  const Node& old = recording.nodes[target];
  if (old.kind != Node::Kind::input) {
    fail(where, ErrorCode::invalid_argument,
         "update: its first value is not an input, so it has no memory to write",
         "give the Value that Graph::input returned, and then the new one.");
  }
  if (old.is_weight) {
    fail(where, ErrorCode::invalid_argument,
         fmt::format("update: {} is a weight, which does not change", ir::in_quotes(old.name)),
         "declare it with Graph::input.");
  }
  if (std::ranges::count(recording.results, std::optional(target), &graph::Result::input) > 0) {
    fail(where, ErrorCode::invalid_argument,
         fmt::format("update: {} is updated twice", ir::in_quotes(old.name)),
         "update it once, with its last value.");
  }
  const detail::Type& type = recording.type(id);
  const std::string message = fmt::format("update: {} is {}, but its new value is {}",
                                          ir::in_quotes(old.name), input.to_string(), value.to_string());
  const std::string fix = "give a value of the input's type and shape.";
  if (type.dtype != old.type.dtype) fail(where, ErrorCode::type_mismatch, message, fix);
  if (type.shape.size() != old.type.shape.size()) fail(where, ErrorCode::shape_mismatch, message, fix);
  Node fitted{Node::Kind::reshape, old.type, where, {{0, id}}};
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
    recording.expect_equal(fitted, type.shape[axis], old.type.shape[axis], message, fix);
  recording.results.push_back(
      {old.name, fitted.requirements.empty() ? id : recording.add(std::move(fitted)), where, target});
}

Program Graph::program(const GraphOptions& options, const Site& site) const {
  const ir::DefaultFloatMode mode;
  if (recording_->results.empty()) {
    fail(detail::where_of(site), ErrorCode::invalid_program,
         fmt::format("the graph {} has no output and no update", ir::in_quotes(recording_->name)),
         "name a result with Graph::output.");
  }
  GraphOptions resolved = options;
  resolved.target = ops::with_invariance(options.target, options.invariant);
  graph::FusionPlan plan = graph::fuse(*recording_, resolved);
  graph::assign_memory(recording_->pool, plan);
  return graph::emit(*recording_, plan, resolved);
}

Value call(std::string_view op, const std::vector<Value>& inputs, const Attributes& attributes,
           const Site& site) {
  const Where where = detail::where_of(site);
  Recording& recording = recording_of(op, inputs, where);
  std::vector<std::optional<NodeId>> nodes(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!Access::is_absent(inputs[i])) nodes[i] = Access::node(recording, inputs[i], where);
  }
  return Access::value(recording, recording.call(op, nodes, attributes, where));
}

std::map<std::string, Value> call_by_name(std::string_view op, const std::map<std::string, Value>& inputs,
                                          const Attributes& attributes, const Site& site) {
  const Where where = detail::where_of(site);
  std::vector<Value> values;
  values.reserve(inputs.size());
  for (const auto& [name, value] : inputs) values.push_back(value);
  Recording& recording = recording_of(op, values, where);
  graph::Nodes nodes;
  for (const auto& [name, value] : inputs) {
    if (!Access::is_absent(value)) nodes.emplace(name, Access::node(recording, value, where));
  }
  std::map<std::string, Value> outputs;
  for (const auto& [name, id] : recording.call(recording.op(op, where), std::move(nodes), attributes, where))
    outputs.emplace(name, Access::value(recording, id));
  return outputs;
}

}  // namespace kiln
