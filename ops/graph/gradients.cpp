// Reverse mode: the tape is walked backwards, and each call's backward op is recorded like any other call.

#include <algorithm>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ops/graph/recording.h"
#include "ops/graph/slice_gradients.h"

namespace kiln {

namespace detail::graph {

namespace {

std::string gradient_name(const std::string& name) { return "grad_" + name; }

bool takes(const OpDef& op, const std::string& input) {
  return std::ranges::count(op.inputs, input, &InputInfo::name) > 0;
}

/// The output of `backward` that is the gradient of an input. A gradient that is named after no input goes
/// by its place.
std::string output_for(const OpDef& forward, const OpDef& backward, const std::string& input) {
  std::string name = gradient_name(input);
  if (std::ranges::count(backward.outputs, name) > 0 || backward.outputs.size() != forward.inputs.size())
    return name;
  const auto place = std::ranges::find(forward.inputs, input, &InputInfo::name) - forward.inputs.begin();
  const std::string& placed = backward.outputs[static_cast<std::size_t>(place)];
  const auto is_its = [&](const InputInfo& other) { return gradient_name(other.name) == placed; };
  return placed.starts_with(gradient_name("")) && std::ranges::none_of(forward.inputs, is_its) ? placed
                                                                                               : name;
}

class Reversal {
 public:
  Reversal(Recording& recording, NodeId loss, const std::vector<NodeId>& wanted, Where where)
      : recording_(recording),
        where_(where),
        varies_(recording.nodes.size()),
        slices_(recording.nodes.size()),
        pieces_(recording.nodes.size()),
        gradients_(recording.nodes.size()) {
    for (const Node& node : recording.nodes) {
      if (node.kind == Node::Kind::slice) ++slices_[node.operands.at(0)];
    }
    for (const NodeId id : wanted) varies_[id] = true;
    for (NodeId id = 0; id < varies_.size(); ++id) varies_[id] = varies_[id] || follows(recording.nodes[id]);
    gradients_[loss] = filled(loss, 1);
    for (NodeId id = loss + 1; id-- > 0;) {
      const Node& node = recording.nodes[id];
      for (const NodeId part : assembled(recording, id, std::move(pieces_[id]))) accumulate(id, part);
      const std::optional<NodeId> gradient = gradients_[id];
      if (const auto piece =
              gradient && is_one_of_several(node) ? piece_of(recording, node, *gradient) : std::nullopt) {
        pieces_[node.operands.at(0)].push_back(*piece);
      } else if (node.call) {
        if (recording.calls[*node.call].first == id) reverse(*node.call);
      } else if (gradient && follows(node)) {
        accumulate(node.operands.at(0), through_view(node, *gradient));
      }
    }
  }

  NodeId gradient(NodeId id) {
    const std::optional<NodeId> found = gradients_[id];
    return found ? *found : filled(id, 0);
  }

 private:
  NodeId filled(NodeId like, int value) {
    return recording_.constant(recording_.type(like).dtype, value, recording_.type(like).shape, where_);
  }

  /// The inputs of a call through which a gradient must pass.
  std::vector<std::string> varying(const Call& call) const {
    std::vector<std::string> names;
    for (const InputInfo& input : call.op->inputs) {
      const auto given = call.inputs.find(input.name);
      if (given == call.inputs.end() || !varies_[given->second]) continue;
      const std::string flag = "detach_" + input.name;
      if (!input.detached || (call.attributes.contains(flag) && !call.attributes.flag(flag)))
        names.push_back(input.name);
    }
    return names;
  }

  /// Whether the node varies with its operands.
  bool follows(const Node& node) const {
    if (!is_float(node.type.dtype) || node.kind == Node::Kind::detach) return false;
    if (node.call) return !varying(recording_.calls[*node.call]).empty();
    return node.is_view() && varies_[node.operands.at(0)];
  }

  bool is_one_of_several(const Node& node) const {
    return node.kind == Node::Kind::slice && follows(node) && slices_[node.operands.at(0)] > 1;
  }

  void accumulate(NodeId id, NodeId part) {
    const Where where = recording_.nodes[part].where;
    // ExprIds may be written differently, and be equal only at launch.
    part = recording_.reshape(part, recording_.type(id).shape, where);
    std::optional<NodeId>& total = gradients_[id];
    total = total ? recording_.call("add", {total, part}, {}, where) : part;
  }

  NodeId through_view(const Node& view, NodeId gradient) {
    std::vector<std::size_t> order(view.picks.size());
    std::vector<std::int64_t> broadcast_axes;
    for (std::size_t axis = 0; axis < view.picks.size(); ++axis) {
      if (const std::optional<std::size_t>& from = view.picks[axis].axis) {
        order[*from] = axis;
      } else if (recording_.pool.fixed(view.type.shape[axis]) != 1) {
        broadcast_axes.push_back(static_cast<std::int64_t>(axis));
      }
    }
    if (view.kind == Node::Kind::transpose) return recording_.transpose(gradient, order, view.where);
    return broadcast_axes.empty()
               ? gradient
               : recording_.call("sum", {gradient}, {{"axes", broadcast_axes}}, view.where);
  }

  [[noreturn]] void reject(const Call& call, const std::string& problem, const std::string& fix) const {
    throw Error({.code = ErrorCode::invalid_argument,
                 .message = call.op->id + ": " + problem,
                 .fix = fix,
                 .location = {call.where.file_name(), call.where.line(), call.where.column()},
                 .notes = {{"the gradients are asked for here",
                            {where_.file_name(), where_.line(), where_.column()}}}});
  }

  /// By the name of the output.
  Nodes arriving(const Call& call) const {
    Nodes result;
    for (const auto& [output, id] : call.outputs) {
      if (id >= gradients_.size()) continue;
      if (const std::optional<NodeId>& gradient = gradients_[id]) result.emplace(output, *gradient);
    }
    return result;
  }

  /// What the backward op takes of the forward's inputs, its outputs and their gradients.
  Nodes inputs_of(const OpDef& backward, CallId id, const Nodes& gradients) {
    const Call& call = recording_.calls[id];
    Nodes inputs;
    for (const std::string& output : call.op->outputs) {
      if (takes(backward, output)) recording_.ask_for(id, output);
    }
    for (const InputInfo& input : backward.inputs) {
      for (const Nodes* values : {&call.inputs, &call.outputs}) {
        if (values->contains(input.name)) inputs.emplace(input.name, values->at(input.name));
      }
    }
    for (const auto& [output, value] : call.outputs) {
      const bool is_main = output == call.op->outputs.front() && !takes(backward, gradient_name(output));
      const auto input =
          std::ranges::find(backward.inputs, gradient_name(is_main ? "out" : output), &InputInfo::name);
      if (input != backward.inputs.end()) {
        if (gradients.contains(output)) inputs.emplace(input->name, gradients.at(output));
        if (!gradients.contains(output) && !input->optional) inputs.emplace(input->name, filled(value, 0));
      } else if (gradients.contains(output)) {
        reject(call, fmt::format("`{}` takes no gradient for the output `{}`", backward.id, output),
               "`detach` that output, or compute it with other ops.");
      }
    }
    return inputs;
  }

  /// The forward's attributes that the backward has, and the `return_grad_NAME` or `gradients` that give the
  /// least beyond `wanted`.
  Attributes attributes_of(const OpDef& backward, const Call& call, const Nodes& inputs,
                           const std::vector<std::string>& wanted) {
    Attributes best;
    for (const auto& [name, value] : call.attributes) {
      if (std::ranges::count(backward.attributes, name, &AttributeInfo::name) > 0) best.set(name, value);
    }
    for (const auto& [input, id] : call.inputs) {
      const std::string flag = "return_" + gradient_name(input);
      if (std::ranges::count(backward.attributes, flag, &AttributeInfo::name) > 0)
        best.set(flag, std::ranges::count(wanted, input) > 0);
    }
    const auto choice = std::ranges::find(backward.attributes, "gradients", &AttributeInfo::name);
    if (choice == backward.attributes.end() || backward.element) return best;
    std::size_t fewest = recording_.infer(backward, inputs, best, call.where).outputs.size();
    Attributes trial = best;
    for (const std::string& word : choice->choices) {
      if (fewest <= wanted.size()) break;
      trial.set(choice->name, word);
      const std::map<std::string, Type>& outputs =
          recording_.infer(backward, inputs, trial, call.where).outputs;
      const auto is_given = [&](const std::string& input) {
        return outputs.contains(output_for(*call.op, backward, input));
      };
      if (outputs.size() >= fewest || !std::ranges::all_of(wanted, is_given)) continue;
      fewest = outputs.size();
      best = trial;
    }
    return best;
  }

  void reverse(CallId id) {
    const Call& call = recording_.calls[id];
    const Nodes gradients = arriving(call);
    const std::vector<std::string> wanted = varying(call);
    if (gradients.empty() || wanted.empty()) return;
    if (call.op->backward.empty()) {
      reject(call, "it has no backward rule, and the loss depends on it",
             "name one in its OpDef's `backward`, or `detach` its result if no gradient should pass.");
    }
    const OpDef& backward = recording_.op(call.op->backward, call.where);
    const Nodes inputs = inputs_of(backward, id, gradients);
    const Nodes outputs =
        recording_.call(backward, inputs, attributes_of(backward, call, inputs, wanted), call.where);
    for (const std::string& input : wanted) {
      const auto part = outputs.find(output_for(*call.op, backward, input));
      if (part == outputs.end()) {
        reject(call, fmt::format("`{}` gives no gradient for the input `{}`", backward.id, input),
               "`detach` that input, or compute the op from others.");
      }
      const NodeId value = call.inputs.at(input);
      const Type &given = recording_.type(part->second), &type = recording_.type(value);
      const auto may_equal = [&](ExprId a, ExprId b) {
        return a == b || !recording_.pool.fixed(a) || !recording_.pool.fixed(b);
      };
      if (given.dtype != type.dtype || !std::ranges::equal(given.shape, type.shape, may_equal)) {
        reject(call,
               fmt::format("`{}` is {}, but `{}` gives {} for its gradient", input, recording_.format(type),
                           backward.id, recording_.format(given)),
               "have the backward op give each gradient the type and shape of its input.");
      }
      accumulate(value, part->second);
    }
  }

  Recording& recording_;
  Where where_;
  // All are by node, for those that were there at the start.
  std::vector<bool> varies_;
  std::vector<std::size_t> slices_;
  std::vector<std::vector<Piece>> pieces_;  ///< Of its gradient, from its slices.
  std::vector<std::optional<NodeId>> gradients_;
};

}  // namespace

}  // namespace detail::graph

std::vector<Value> gradients(const Value& loss, const std::vector<Value>& values, const Site& site) {
  using graph::Access;
  const detail::Where where = detail::where_of(site);
  graph::Recording& recording = Access::recording(loss, where);
  const graph::NodeId root = Access::node(recording, loss, where);
  if (!is_float(recording.type(root).dtype) || recording.pool.fixed(recording.size(root)) != 1) {
    detail::fail(where, ErrorCode::invalid_argument,
                 "gradients: the loss is " + loss.to_string() + ", but must be one float",
                 "reduce it with `sum` or `mean`, in a float type.");
  }
  std::vector<graph::NodeId> wanted;
  for (const Value& value : values) {
    wanted.push_back(Access::node(recording, value, where));
    if (is_float(recording.type(wanted.back()).dtype)) continue;
    detail::fail(where, ErrorCode::type_mismatch,
                 fmt::format("gradients: value number {} is {}, and only floats have one", wanted.size() - 1,
                             value.to_string()),
                 "leave it out of the list.");
  }
  graph::Reversal reversal(recording, root, wanted, where);
  std::vector<Value> result;
  result.reserve(wanted.size());
  for (const graph::NodeId id : wanted) result.push_back(Access::value(recording, reversal.gradient(id)));
  return result;
}

}  // namespace kiln
