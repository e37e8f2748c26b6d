#include "backends/export/lower_formulas.h"

#include "ir/core/emitter.h"
#include "ir/core/operators.h"
#include "ir/support/messages.h"
#include "passes/passes.h"

namespace kiln::exporting {

using namespace ir;

namespace {

/// A kernel that stores root `i` at index `i`, so that the passes can work on the roots.
Module as_kernel(const Module& source, std::span<Expr* const> roots) {
  Module module{source.name};
  for (const Decl& decl : source.decls) {
    if (decl.kind == DeclKind::param) module.decls.push_back(decl);
  }
  std::map<DType, SymbolRef> results;
  Emitter out;
  Block body = out.block([&] {
    for (std::uint32_t i = 0; i < roots.size(); ++i) {
      SymbolRef& buffer = results[(*roots[i])->type];
      if (!buffer) {
        const Expr size = constant(static_cast<std::uint32_t>(roots.size()));
        buffer = make_symbol({SymbolKind::buffer, "results", (*roots[i])->type, {}, {size}});
        module.decls.push_back({DeclKind::buffer, {}, buffer});
      }
      out.assign(buffer, {constant(i)}, *roots[i]);
    }
  });
  module.kernels.push_back(
      {"formulas", {}, {1, 1, 1}, {constant(1U), constant(1U), constant(1U)}, std::move(body)});
  return module;
}

/// Reads such a kernel back. The branches that math functions bring become selections.
class Reader {
 public:
  explicit Reader(std::span<Expr* const> roots) : roots_(roots) {}

  /// `reached` is null outside any branch.
  void read(const Block& block, const Expr& reached) {
    for (const Stmt& stmt : block) {
      if (stmt.kind == StmtKind::let || stmt.kind == StmtKind::var) {
        values_[stmt.symbol.get()] = value_of(stmt.value());
      } else if (stmt.kind == StmtKind::assign && stmt.symbol->is_array()) {
        *roots_[stmt.exprs[0]->bits] = value_of(stmt.value());
      } else if (stmt.kind == StmtKind::assign) {
        const Expr next = value_of(stmt.value());
        Expr& variable = values_.at(stmt.symbol.get());
        variable = reached ? select(reached, next, variable) : next;
      } else if (stmt.kind == StmtKind::if_) {
        const Expr condition = value_of(stmt.exprs[0]);
        for (std::size_t arm = 0; arm < stmt.blocks.size(); ++arm) {
          const Expr taken = arm == 0 ? condition : logical_not(condition);
          read(stmt.blocks[arm], reached ? reached & taken : taken);
        }
      } else {
        bug("a formula was lowered to a statement that is not a let, var, assignment or if");
      }
    }
  }

 private:
  Expr value_of(const Expr& root) const {
    return rewrite_expr(root, [&](const Expr& expr) {
      const auto found = values_.find(expr->symbol.get());
      return found == values_.end() ? expr : found->second;
    });
  }

  std::span<Expr* const> roots_;
  std::unordered_map<const Symbol*, Expr> values_;
};

}  // namespace

Formulas lower_formulas(const Module& module, std::span<Expr* const> roots) {
  Module lowered = passes::expand_math(passes::fold(as_kernel(module, roots)));
  lowered = passes::fold(passes::expand_arithmetic(lowered, passes::Arithmetic::portable));
  Reader(roots).read(lowered.kernels[0].body, {});
  Formulas formulas;
  for (Expr* root : roots) *root = formulas.add(*root);
  return formulas;
}

}  // namespace kiln::exporting
