#include "backends/cpu/rereads.h"

#include <unordered_map>

#include "backends/cpu/divergence.h"

namespace kiln::cpu {

using namespace ir;

std::unordered_set<const Node*> find_rereads(const Kernel& kernel) {
  std::vector<Expr> loads;
  std::unordered_map<const Symbol*, int> first_read;  // How many reductions come before it.
  int reductions = 0;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (stmt.kind != StmtKind::let) return;
    const Expr& value = stmt.value();
    if (is_collective(value->op)) ++reductions;
    if (value->op != Op::load || value->symbol->root().kind != SymbolKind::buffer) return;
    if (first_read.try_emplace(&value->symbol->root(), reductions).first->second < reductions)
      loads.push_back(value);
  });
  std::unordered_set<const Node*> rereads;
  if (loads.empty()) return rereads;
  const Divergence by_group(
      kernel, [](const Expr& expr) { return expr->op == Op::group_id || expr->op == Op::global_id; });
  for (const Expr& load : loads) {
    const SymbolRef& index = load->args[0]->symbol;
    if (index && by_group.varies(*index)) rereads.insert(load.get());
  }
  return rereads;
}

}  // namespace kiln::cpu
