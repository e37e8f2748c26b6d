#include "ops/graph/repeats.h"

#include <fmt/core.h>

#include "ir/core/redirect.h"
#include "passes/support/flat_views.h"

namespace kiln::detail::graph {

namespace {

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
        move_asserts(kernel.body);
        ir::redirect(kernel.body, [&](const SymbolRef& array) { return own(array); });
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

  void move_asserts(ir::Block& block) const {
    for (ir::Stmt& stmt : block) {
      if (stmt.kind == ir::StmtKind::assert_) stmt.where = repeat_.where;
      for (ir::Block& nested : stmt.blocks) move_asserts(nested);
    }
  }

  const ir::Module& module_;
  ir::Module result_;
  passes::FreshNames names_;
  std::unordered_map<const ir::Symbol*, const ir::Decl*> decls_;
  Repeat repeat_;
};

}  // namespace

ir::Module with_repeats(const ir::Module& module, std::span<const Repeat> repeats) {
  return Copier(module).run(repeats);
}

}  // namespace kiln::detail::graph
