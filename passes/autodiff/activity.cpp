#include "passes/autodiff/activity.h"

#include "ir/core/reject.h"
#include "passes/autodiff/rules.h"

namespace kiln::autodiff {

using namespace ir;

namespace {

using Edges = std::unordered_multimap<const Symbol*, const Symbol*>;

Symbols reach(Symbols found, const Edges& edges) {
  for (std::vector<const Symbol*> pending(found.begin(), found.end()); !pending.empty();) {
    const auto [first, end] = edges.equal_range(pending.back());
    pending.pop_back();
    for (auto edge = first; edge != end; ++edge) {
      if (found.insert(edge->second).second) pending.push_back(edge->second);
    }
  }
  return found;
}

/// Integers are followed too, since one that is made of a float's bits varies with it.
bool varies_with(const Expr& operation, std::size_t i) {
  const DType from = operation->args[i]->type;
  if (operation->type == boolean || from == boolean || (operation->op == Op::workgroup_shuffle && i == 1))
    return false;
  if (operation->op == Op::cast) return is_float(operation->type) || !is_float(from);
  return operation->op == Op::bitcast || passes_gradient(operation->op, i);
}

}  // namespace

void refuse(const Module& module, Span where, const std::string& problem, std::string fix) {
  reject(module,
         {ErrorCode::invalid_program, where, "the gradient cannot be derived: " + problem, std::move(fix)});
}

Symbols find_active(const Module& normalized, const Symbols& inputs, const Symbols& results) {
  Edges forward, backward;
  const auto link = [&](const SymbolRef& from, const SymbolRef& to) {
    if (!from || !to) return;
    forward.emplace(&from->root(), &to->root());
    backward.emplace(&to->root(), &from->root());
  };
  std::vector<std::pair<const Stmt*, SymbolRef>> retypings;  // With what each reads.
  for (const Kernel& kernel : normalized.kernels) {
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stmt.kind == StmtKind::var || stmt.kind == StmtKind::assign)
        link(stmt.value()->symbol, stmt.symbol);
      if (stmt.kind != StmtKind::let && stmt.kind != StmtKind::evaluate) return;
      const Expr& value = stmt.value();
      link(value->symbol, stmt.symbol);
      if (is_atomic(value->op)) link(value->args.back()->symbol, value->symbol);
      for (std::size_t i = 0; i < value->args.size() && !value->symbol; ++i) {
        if (varies_with(value, i)) link(value->args[i]->symbol, stmt.symbol);
      }
      if (value->op == Op::bitcast) retypings.emplace_back(&stmt, value->args[0]->symbol);
      if (value->op == Op::load && value->type != value->symbol->root().type)
        retypings.emplace_back(&stmt, value->symbol->base);
    });
  }
  Symbols active = reach(inputs, forward);
  const Symbols useful = reach(results, backward);
  std::erase_if(active, [&](const Symbol* symbol) { return !useful.contains(symbol); });
  for (const auto& [let, source] : retypings) {
    if (!active.contains(let->symbol.get()) || !active.contains(source.get())) continue;
    refuse(normalized, let->where, "a result depends on the bits of this float",
           "`detach` the float first, give the function that does this a `derivative`, or leave its input "
           "out of those that get a gradient.");
  }
  return active;
}

}  // namespace kiln::autodiff
