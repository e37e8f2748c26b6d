#include "ops/graph/recording.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/arithmetic.h"
#include "ir/float_mode.h"
#include "ir/layout.h"
#include "ir/module.h"
#include "ops/naming.h"
#include "ops/shapes.h"

namespace kiln::detail::graph {

using detail::fail;

Recording::Recording(const std::string& name, Registry registry, Where where)
    : name(name),
      registry(std::move(registry)),
      names_(name, Site(where)),
      sizes_(terms, names_),
      rehearsals_(terms) {}

std::string Recording::format(const Sizes& shape) { return ops::format(sizes_.dims(shape, Where())); }

NodeId Recording::add(Node node) {
  expect_dtype(node.type.dtype, node.where);
  if (node.type.shape.size() > ir::limits::rank) {
    fail(node.where, ErrorCode::limit_exceeded,
         fmt::format("{} has a rank past the limit of {}", format(node.type), ir::limits::rank),
         "merge neighbouring dimensions.");
  }
  Shape numbers;
  for (const Term size : node.type.shape) numbers.push_back(terms.fixed(size).value_or(1));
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

Term Recording::named_size(const std::string& name, Where where) {
  // A Term with no name is a hole, so the builder must see that one first, and refuse it.
  if (name.empty()) claim(name, where);
  const Term size = terms.named(name);
  sizes_.size(size, where);
  return size;
}

void Recording::expect_equal(Node& node, Term a, Term b, const std::string& message, const std::string& fix) {
  if (a == b) return;
  if (terms.fixed(a) && terms.fixed(b)) fail(node.where, ErrorCode::shape_mismatch, message, fix);
  node.requirements.push_back({terms.apply(ir::Op::eq, a, b), message});
}

NodeId Recording::constant(DType type, Scalar value, const Sizes& shape, Where where) {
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
              .formula = terms.constant(*fitting)});
}

const OpDef& Recording::op(std::string_view id, Where where) const {
  const OpDef* found = nullptr;
  blaming(where, [&] { found = &registry.at(id); });
  return *found;
}

const Rehearsal& Recording::rehearse(const OpDef& op, const Nodes& inputs, const Attributes& attributes,
                                     Where where, const Target& target) {
  const ir::DefaultFloatMode mode;
  std::map<std::string, Type> types;
  for (const auto& [input, id] : inputs) types.emplace(input, type(id));
  return rehearsals_.of(op, types, attributes, target, where);
}

/// A pointwise op's backward is not pointwise where it adds up a gradient that was broadcast.
bool Recording::is_pointwise(const Rehearsal& rehearsal, const Nodes& inputs) const {
  if (rehearsal.formulas.empty()) return false;
  const Sizes& shape = rehearsal.outputs.begin()->second.shape;
  const auto fits = [&](const Nodes::value_type& input) {
    const Sizes& own = type(input.second).shape;
    return own.size() <= shape.size() &&
           std::equal(own.rbegin(), own.rend(), shape.rbegin(),
                      [&](Term from, Term to) { return terms.fixed(from) == 1 || terms.fixed(to) != 1; });
  };
  return std::ranges::all_of(inputs, fits) && std::ranges::all_of(rehearsal.outputs, [&](const auto& output) {
           return output.second.shape == shape;
         });
}

Nodes Recording::call(const OpDef& op, Nodes inputs, const Attributes& attributes, Where where) {
  const Rehearsal& rehearsal = rehearse(op, inputs, attributes, where);
  const bool pointwise = is_pointwise(rehearsal, inputs);
  if (pointwise) {
    for (auto& [input, id] : inputs) id = broadcast(id, rehearsal.outputs.begin()->second.shape, where);
  }
  Call call{&op, attributes, where, std::move(inputs), {}, nodes.size()};
  for (const auto& [output, result] : rehearsal.outputs) {
    Node node{.kind = Node::Kind::result, .type = result, .where = where, .call = calls.size()};
    if (pointwise) {
      node.kind = Node::Kind::formula;
      node.formula = rehearsal.formulas.at(output);
      for (const Term term : terms.under({&node.formula, 1})) {
        const Terms::Entry& entry = terms[term];
        if (entry.is_hole()) node.operands.emplace(entry.bits, call.inputs.at(op.inputs[entry.bits].name));
      }
      if (terms[node.formula].is_hole()) {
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
  const Rehearsal& rehearsal = rehearse(*call.op, call.inputs, attributes, call.where);
  if (!rehearsal.outputs.contains(output)) return;
  call.outputs.emplace(output, add({.kind = Node::Kind::result,
                                    .type = rehearsal.outputs.at(output),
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
