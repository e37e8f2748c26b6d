#include "ops/tiling/rows/line.h"

#include <algorithm>

namespace kiln::ops {

namespace {

Line reduction(Line::Node::Kind kind, const Line& terms) {
  return Line(Line::Node{.kind = kind, .operands = {terms}, .passes = terms.get()->passes + 1});
}

}  // namespace

Line::Line(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

Line::Line(const Expr& constant)
    : Line(Node{.kind = Node::Kind::constant,
                .function = [constant](const std::vector<Expr>&) { return constant; }}) {}

Line Line::map(std::vector<Line> operands, Function function, bool is_costly) {
  Node node{.operands = std::move(operands), .function = std::move(function), .is_costly = is_costly};
  for (const Line& operand : node.operands) {
    node.varies = node.varies || operand.get()->varies;
    node.passes = std::max(node.passes, operand.get()->passes);
  }
  return Line(std::move(node));
}

Line row_sum(const Line& terms) { return reduction(Line::Node::Kind::sum, terms); }

Line row_max(const Line& terms) { return reduction(Line::Node::Kind::max, terms); }

}  // namespace kiln::ops
