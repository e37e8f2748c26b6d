#include <map>
#include <unordered_map>
#include <unordered_set>

#include <fmt/core.h>

#include "ir/core/rewriter.h"
#include "ir/core/tiles.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

/// The element's row-major position, if the indices are constant and in bounds.
std::optional<std::uint64_t> position(const Symbol& array, std::span<const Expr> indices) {
  std::uint64_t flat = 0;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (!is_constant(indices[i])) return std::nullopt;
    const std::uint64_t index = as_constant(indices[i])->cast(u64).bits();
    if (index >= array.dims[i]->bits) return std::nullopt;
    flat = flat * array.dims[i]->bits + index;
  }
  return flat;
}

class Promoter : public Rewriter {
  void on_kernel(const Kernel& kernel) override {
    elements_ = {};
    std::unordered_set<const Symbol*> staying;
    walk_accesses(kernel.body, [&](const SymbolRef& array, std::span<const Expr> indices) {
      if (array->kind != SymbolKind::private_array) return;
      if (const auto flat = position(*array, indices)) {
        elements_[array.get()].try_emplace(*flat);
      } else {
        staying.insert(array.get());
      }
    });
    walk(kernel.body, [&](const Stmt& stmt) {
      if (is_warpgroup_step(stmt)) staying.insert(stmt.value()->symbol.get());
    });
    std::erase_if(elements_, [&](const auto& entry) { return staying.contains(entry.first); });
    inline_block(kernel.body);
  }

  void on_stmt(const Stmt& stmt) override {
    const auto array = elements_.find(stmt.symbol.get());
    if (array == elements_.end()) {
      copy(stmt);
    } else if (stmt.declares()) {
      for (auto& [flat, variable] : array->second) {
        variable = var(fmt::format("{}_{}", stmt.symbol->name, flat), rewrite(stmt.value()));
      }
    } else {
      assign(array->second.at(*position(*stmt.symbol, stmt.indices())), rewrite(stmt.value()));
    }
  }

  // A promoted array is never redeclared, so its loads still name the old symbol.
  Expr on_expr(const Expr& expr) override {
    const auto array = elements_.find(expr->symbol.get());
    if (array == elements_.end()) return expr;
    return ref(array->second.at(*position(*expr->symbol, expr->args)), expr->where);
  }

  /// For each array to promote, the variables of the elements that are accessed.
  std::unordered_map<const Symbol*, std::map<std::uint64_t, SymbolRef>> elements_;
};

}  // namespace

Module promote_arrays(const Module& module) { return Promoter().run(module); }

}  // namespace kiln::passes
