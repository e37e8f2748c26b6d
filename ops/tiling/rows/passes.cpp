#include "ops/tiling/rows/passes.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace kiln::ops {

using Node = Line::Node;

RowPasses::RowPasses(const RowProblem& source) : problem(source) {
  std::set<const Node*> seen;
  const std::function<void(const Line&)> collect = [&](const Line& line) {
    const Node* node = line.get();
    if (!seen.insert(node).second) return;
    std::ranges::for_each(node->operands, collect);
    if (!node->is_reduction()) return;
    reductions.resize(std::max(reductions.size(), node->passes));
    reductions[node->passes - 1].push_back(node);
  };
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    collect(problem.outputs[i]);
    if (problem.varies(problem.operands.outputs[i].shape())) stored.push_back(problem.outputs[i].get());
  }
  for (const RowProblem::Total& total : problem.totals) {
    collect(total.terms);
    stored.push_back(total.terms.get());
  }
  for (const RowProblem::Check& check : problem.checks) collect(check.condition);
}

RowPasses::Nodes RowPasses::repeated(bool with_inputs) const {
  const auto is_worth_holding = [&](const Node* node) {
    if (node->kind != Node::Kind::input) return node->is_costly;
    return with_inputs && is_float(problem.operands.inputs[node->input].dtype());
  };
  Nodes found;
  std::set<const Node*> earlier;
  std::set<const Node*> here;
  const std::function<void(const Node*)> reach = [&](const Node* node) {
    if (!node->varies || !here.insert(node).second) return;
    if (!earlier.contains(node) || !is_worth_holding(node)) {
      for (const Line& operand : node->operands) reach(operand.get());
    } else if (std::ranges::count(found, node) == 0) {
      found.push_back(node);
    }
  };
  for (const Nodes& pass : reductions) {
    for (const Node* reduction : pass) reach(reduction->operands[0].get());
    earlier.merge(here);
    here.clear();
  }
  std::ranges::for_each(stored, reach);
  // Not stable_partition, which Clang reports as deprecated in GCC 12's library.
  decltype(found) ordered;
  std::ranges::copy_if(found, std::back_inserter(ordered), &Node::is_costly);
  std::ranges::remove_copy_if(found, std::back_inserter(ordered), &Node::is_costly);
  return ordered;
}

}  // namespace kiln::ops
