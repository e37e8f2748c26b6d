#include "ops/graph/repeats.h"

#include <fmt/core.h>

#include "passes/support/flat_views.h"

namespace kiln::detail::graph {

namespace {

using ir::SymbolKind;
using ir::SymbolRef;

class Copier {
 public:
  explicit Copier(const ir::Module& module)
      : module_(module), result_{module.name, module.sources, module.decls}, names_(module) {
    for (const ir::Decl& decl : module.decls) decls_.emplace(decl.symbol.get(), &decl);
  }

  ir::Module run(std::span<const Repeat> repeats) && {
    std::size_t next = 0;
    const auto keep_up_to = [&](std::size_t place) {
      while (next < place) result_.kernels.push_back(module_.kernels[next++]);
    };
    for (const Repeat& repeat : repeats) {
      keep_up_to(repeat.place);
      repeat_ = repeat;
      for (std::size_t i = repeat.first; i < repeat.end; ++i) {
        ir::Kernel kernel = module_.kernels[i];
        kernel.name = fresh(kernel.name);
        kernel.where = repeat.where;
        redirect(kernel.body);
        result_.kernels.push_back(std::move(kernel));
      }
    }
    keep_up_to(module_.kernels.size());
    return std::move(result_);
  }

 private:
  std::string fresh(const std::string& name) {
    return names_.take(fmt::format("{}_{}", name, result_.kernels.size()));
  }

  static bool is_memory(const SymbolRef& symbol) {
    return symbol && (symbol->kind == SymbolKind::buffer || symbol->kind == SymbolKind::view);
  }

  SymbolRef own(const SymbolRef& array) {
    if (const auto found = repeat_.buffers.find(array.get()); found != repeat_.buffers.end())
      return found->second;
    if (!array->base && array->access != BufferAccess::scratch) return array;
    ir::Symbol symbol = *array;
    if (symbol.base) symbol.base = own(symbol.base);
    symbol.name = fresh(symbol.base ? symbol.base->name + "_view" : symbol.name);
    ir::Decl decl = *decls_.at(array.get());
    decl.symbol = ir::make_symbol(std::move(symbol));
    result_.decls.push_back(decl);
    return repeat_.buffers[array.get()] = decl.symbol;
  }

  void redirect(ir::Block& block) {
    const auto access = [&](const ir::Expr& expr) {
      if (!is_memory(expr->symbol)) return expr;
      ir::Node node = *expr;
      node.symbol = own(node.symbol);
      return ir::Expr(std::move(node));
    };
    for (ir::Stmt& stmt : block) {
      if (stmt.kind == ir::StmtKind::assert_) stmt.where = repeat_.where;
      if (is_memory(stmt.symbol)) stmt.symbol = own(stmt.symbol);
      for (ir::Expr& expr : stmt.exprs) {
        if (touches_memory(expr)) expr = rewrite_expr(expr, access);
      }
      for (ir::Block& nested : stmt.blocks) redirect(nested);
    }
  }

  bool touches_memory(const ir::Expr& root) {
    const auto [known, is_new] = touches_.try_emplace(root.get());
    if (is_new) {
      for (const ir::Expr& node : post_order(root)) known->second = known->second || is_memory(node->symbol);
    }
    return known->second;
  }

  const ir::Module& module_;
  ir::Module result_;
  passes::FreshNames names_;
  std::unordered_map<const ir::Symbol*, const ir::Decl*> decls_;
  std::unordered_map<const ir::Node*, bool> touches_;
  Repeat repeat_;
};

}  // namespace

ir::Module with_repeats(const ir::Module& module, std::span<const Repeat> repeats) {
  return Copier(module).run(repeats);
}

}  // namespace kiln::detail::graph
