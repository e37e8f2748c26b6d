#include "ops/graph/uses.h"

#include <algorithm>

namespace kiln::detail::graph {

using Kind = Node::Kind;

Uses::Uses(Recording& recording, const GraphOptions& options)
    : recording_(recording),
      options_(options),
      users_(recording.nodes.size()),
      demands_(recording.nodes.size()),
      reasons_(recording.nodes.size(), options.fuse ? "several kernels need it" : "fusion is off") {
  const auto use = [&](NodeId id, NodeId user, const std::string& reason = {}) {
    if (user == memory && options.fuse && !reason.empty()) reasons_[id] = reason;
    users_[id] = users_[id].value_or(user) == user ? user : memory;
  };
  for (const Result& result : recording.results)
    use(result.value, recording.nodes[result.value].is_view() ? result.value : memory, "it is a result");
  for (NodeId id = users_.size(); id-- > 0;) {
    const Node& node = recording_.nodes[id];
    if (!users_[id]) continue;
    if (node.kind == Kind::formula && !options_.fuse) users_[id] = memory;
    const NodeId user = users_[id].value_or(memory);
    for (const auto& [hole, operand] : node.operands) {
      use(operand, user == memory && !node.is_view() ? id : user, reasons_[id]);
      pass_demand(id, demands_[operand]);
    }
    if (node.kind != Kind::result || !node.call) continue;
    const Call& call = recording_.calls[*node.call];
    use(call.first, memory);
    if (id != call.first) continue;
    for (const std::string& input : inferred(call).needed)
      use(call.inputs.at(input), takes_formula(call, input) ? id : memory,
          "`" + call.op->id + "` needs its `" + input + "` in memory");
  }
}

double Uses::demand(NodeId id) const {
  const auto [in_order, through_views] = demands_[id];
  return through_views + (in_order || through_views == 0 ? elements(id) : 0);
}

void Uses::pass_demand(NodeId id, Demand& operand) const {
  const Kind kind = recording_.nodes[id].kind;
  if (kind == Kind::slice || kind == Kind::transpose) {
    operand.through_views += demand(id);
  } else if (kind == Kind::reshape || kind == Kind::detach) {
    operand.through_views += demands_[id].through_views;
    operand.in_order = operand.in_order || demand(id) > demands_[id].through_views;
  } else {
    operand.in_order = true;
  }
}

const InferredShapes& Uses::inferred(const Call& call) const {
  return recording_.infer(*call.op, call.inputs, call.attributes, call.where, options_.target);
}

bool Uses::is_replaced(const Call& call, const std::string& input) const {
  return std::ranges::any_of(inferred(call).over, [&](const auto& pair) { return pair.second == input; });
}

bool Uses::takes_formula(const Call& call, const std::string& input) const {
  return options_.fuse && std::ranges::find(call.op->inputs, input, &InputInfo::name)->read_once &&
         !is_replaced(call, input);
}

}  // namespace kiln::detail::graph
