#include "ops/graph/recording.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/module.h"
#include "ir/eval/arithmetic.h"
#include "ir/runtime/layout.h"
#include "ir/support/float_mode.h"
#include "ops/core/naming.h"
#include "ops/core/shapes.h"

namespace kiln::detail::graph {

using detail::fail;

Recording::Recording(const std::string& name, Registry registry, Where where)
    : name(name),
      registry(std::move(registry)),
      names_(name, Site(where)),
      sizes_(pool, names_),
      inference_(pool) {}

std::string Recording::format(const ExprIds& shape) { return ops::format(sizes_.dims(shape, Where())); }

NodeId Recording::add(Node node) {
  expect_dtype(node.type.dtype, node.where);
  if (node.type.shape.size() > ir::limits::rank) {
    fail(node.where, ErrorCode::limit_exceeded,
         fmt::format("{} has a rank past the limit of {}", format(node.type), ir::limits::rank),
         "merge neighbouring dimensions.");
  }
  Shape numbers;
  for (const ExprId size : node.type.shape) numbers.push_back(pool.fixed(size).value_or(1));
  const std::optional<std::uint64_t> elements = ir::count_elements(numbers);
  if (!elements || *elements > ir::limits::elements) {
    fail(node.where, ErrorCode::limit_exceeded,
         fmt::format("{} is past the limit of 2^32 - 1 elements", format(node.type)),
         "split the tensor into several.");
  }
  nodes.push_back(std::move(node));
  return nodes.size() - 1;
}

void Recording::claim(const std::string& name, Where where) { names_.read(name, f32, {}, Site(where)); }

ExprId Recording::named_size(const std::string& name, Where where) {
  // A ExprId with no name is a hole, so the builder must see that one first, and refuse it.
  if (name.empty()) claim(name, where);
  const ExprId size = pool.named(name);
  sizes_.size(size, where);
  return size;
}

void Recording::expect_equal(Node& node, ExprId a, ExprId b, const std::string& message,
                             const std::string& fix) {
  if (a == b) return;
  if (pool.fixed(a) && pool.fixed(b)) fail(node.where, ErrorCode::shape_mismatch, message, fix);
  node.requirements.push_back({pool.apply(ir::Op::eq, a, b), message});
}

NodeId Recording::constant(DType type, Scalar value, const ExprIds& shape, Where where) {
  expect_dtype(type, where);
  const std::optional<Scalar> fitting = ir::fit(value, type);
  if (!fitting) {
    fail(where, ErrorCode::type_mismatch,
         fmt::format("the number {} does not fit {}", value.to_string(), name_of(type)),
         "write a number of that type, or `cast` the tensor to a type that holds it.");
  }
  return add({.kind = Node::Kind::formula,
              .type = {type, shape},
              .where = where,
              .formula = pool.constant(*fitting)});
}

const OpDef& Recording::op(std::string_view id, Where where) const {
  const OpDef* found = nullptr;
  blaming(where, [&] { found = &registry.at(id); });
  return *found;
}

const InferredShapes& Recording::infer(const OpDef& op, const Nodes& inputs, const Attributes& attributes,
                                       Where where, const Target& target) {
  const ir::DefaultFloatMode mode;
  std::map<std::string, Type> types;
  for (const auto& [input, id] : inputs) types.emplace(input, type(id));
  return inference_.of(op, types, attributes, target, where);
}

/// A pointwise op's backward is not pointwise where it adds up a gradient that was broadcast.
bool Recording::is_pointwise(const InferredShapes& inferred, const Nodes& inputs) const {
  if (inferred.formulas.empty()) return false;
  const ExprIds& shape = inferred.outputs.begin()->second.shape;
  const auto fits = [&](const Nodes::value_type& input) {
    const ExprIds& own = type(input.second).shape;
    return own.size() <= shape.size() &&
           std::equal(own.rbegin(), own.rend(), shape.rbegin(),
                      [&](ExprId from, ExprId to) { return pool.fixed(from) == 1 || pool.fixed(to) != 1; });
  };
  return std::ranges::all_of(inputs, fits) && std::ranges::all_of(inferred.outputs, [&](const auto& output) {
           return output.second.shape == shape;
         });
}

Nodes Recording::call(const OpDef& op, Nodes inputs, const Attributes& attributes, Where where) {
  const InferredShapes& inferred = infer(op, inputs, attributes, where);
  const bool pointwise = is_pointwise(inferred, inputs);
  if (pointwise) {
    for (auto& [input, id] : inputs) id = broadcast(id, inferred.outputs.begin()->second.shape, where);
  }
  Call call{&op, attributes, where, std::move(inputs), {}, nodes.size()};
  for (const auto& [output, result] : inferred.outputs) {
    Node node{.kind = Node::Kind::result, .type = result, .where = where, .call = calls.size()};
    if (pointwise) {
      node.kind = Node::Kind::formula;
      node.formula = inferred.formulas.at(output);
      for (const ExprId term : pool.under({&node.formula, 1})) {
        const ExprPool::Entry& entry = pool[term];
        if (entry.is_hole()) node.operands.emplace(entry.bits, call.inputs.at(op.inputs[entry.bits].name));
      }
      if (pool[node.formula].is_hole()) {
        node.kind = Node::Kind::reshape;
        node.operands = {{0, node.operands.begin()->second}};
      }
    }
    try {
      call.outputs.emplace(output, add(std::move(node)));
    } catch (const Error&) {
      // No node may name a call that is not on the tape.
      while (nodes.size() > call.first) nodes.pop_back();
      throw;
    }
  }
  return calls.emplace_back(std::move(call)).outputs;
}

NodeId Recording::call(std::string_view id, const std::vector<std::optional<NodeId>>& inputs,
                       const Attributes& attributes, Where where) {
  const OpDef& def = op(id, where);
  if (inputs.size() > def.inputs.size()) {
    fail(where, ErrorCode::invalid_argument,
         fmt::format("{}: it takes at most {} inputs, but is given {}", def.id, def.inputs.size(),
                     inputs.size()),
         "give those that `ir-ops show " + def.id + "` lists, in that order.");
  }
  Nodes named;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<NodeId>& input = inputs[i]) named.emplace(def.inputs[i].name, *input);
  }
  const Nodes outputs = call(def, std::move(named), attributes, where);
  for (const std::string& output : def.outputs) {
    if (outputs.contains(output)) return outputs.at(output);
  }
  fail(where, ErrorCode::invalid_argument, def.id + ": it gives no output", "have its `emit` ask for one.");
}

NodeId Recording::concat(std::span<const NodeId> parts, int axis, Where where) {
  constexpr std::size_t most = 8;  // That the op takes.
  if (parts.size() == 1) return parts[0];
  if (parts.size() <= most) return call("concat", {parts.begin(), parts.end()}, {{"axis", axis}}, where);
  std::vector<NodeId> joined;
  for (std::size_t first = 0; first < parts.size(); first += most)
    joined.push_back(concat(parts.subspan(first, std::min(most, parts.size() - first)), axis, where));
  return concat(joined, axis, where);
}

void Recording::ask_for(CallId id, const std::string& output) {
  Call& call = calls[id];
  const std::string flag = "return_" + output;
  if (call.outputs.contains(output) ||
      std::ranges::count(call.op->attributes, flag, &AttributeInfo::name) == 0)
    return;
  if (nodes[call.first].kind != Node::Kind::result) return;
  Attributes attributes = call.attributes;
  attributes.set(flag, true);
  const InferredShapes& inferred = infer(*call.op, call.inputs, attributes, call.where);
  if (!inferred.outputs.contains(output)) return;
  call.outputs.emplace(output, add({.kind = Node::Kind::result,
                                    .type = inferred.outputs.at(output),
                                    .where = call.where,
                                    .call = id}));
  call.attributes = std::move(attributes);
}

void expect_dtype(DType type, Where where) {
  blaming(where, [type] { name_of(type); });
}

std::size_t axis_of(Recording& recording, NodeId id, int axis, Where where) {
  const auto rank = static_cast<int>(recording.type(id).shape.size());
  if (axis >= -rank && axis < rank) return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
  fail(where, ErrorCode::invalid_argument,
       fmt::format("{} has no axis {}", recording.format(recording.type(id)), axis),
       rank == 0 ? "reshape it to rank 1 first."
                 : fmt::format("give an axis from {} to {}.", -rank, rank - 1));
}

}  // namespace kiln::detail::graph
