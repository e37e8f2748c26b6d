// A graph that takes a tensor slice by slice has a kernel for each slice, and they differ only in a view's
// offset. With the offset given at launch they are duplicates, and are compiled once.

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "ir/core/names.h"
#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/passes.h"
#include "passes/support/flat_views.h"

namespace kiln::passes {

using namespace ir;

namespace {

/// Up to this many kernels, a constant offset is worth the code for each.
constexpr std::size_t few_kernels = 8;

/// A power of two that divides the offset. Wide accesses need it, and none is wider than 16 elements.
std::uint32_t alignment(const Expr& offset) {
  constexpr std::uint32_t most = 16;
  std::unordered_map<const Node*, std::uint32_t> known;
  for (const Expr& node : post_order(offset)) {
    const auto of = [&](std::size_t operand) { return known.at(node->args[operand].get()); };
    std::uint32_t power = 1;
    if (node->op == Op::constant && is_integer(node->type)) power = 1U << std::countr_zero(node->bits | most);
    if (node->op == Op::mul) power = std::min(of(0) * of(1), most);
    if (node->op == Op::add || node->op == Op::sub) power = std::min(of(0), of(1));
    known[node.get()] = power;
  }
  return known.at(offset.get());
}

/// The buffers that many kernels see at an offset, each through views of its own.
std::set<const Symbol*> sliced_buffers(const Module& module) {
  std::set<const Symbol*> views;
  std::map<const Symbol*, std::set<const Kernel*>> kernels;
  for (const Kernel& kernel : module.kernels) {
    const auto note = [&](const SymbolRef& symbol) {
      if (symbol && symbol->offset && as_constant(symbol->offset).value_or(1).bits() != 0 &&
          views.insert(symbol.get()).second)
        kernels[symbol->base.get()].insert(&kernel);
    };
    walk(kernel.body, [&](const Stmt& stmt) {
      note(stmt.symbol);
      walk_exprs(stmt, [&](const Expr& expr) { note(expr->symbol); });
    });
  }
  std::set<const Symbol*> sliced;
  for (const auto& [buffer, users] : kernels) {
    if (users.size() > few_kernels) sliced.insert(buffer);
  }
  return sliced;
}

}  // namespace

Module hide_offsets(Module module) {
  const auto has_offset = [](const Decl& decl) { return decl.symbol && decl.symbol->offset; };
  std::map<const Symbol*, std::size_t> views;
  const auto is_one_of_many = [&](const Decl& decl) {
    return has_offset(decl) && ++views[decl.symbol->base.get()] > few_kernels;
  };
  if (std::ranges::none_of(module.decls, is_one_of_many)) return module;
  const std::set<const Symbol*> sliced = sliced_buffers(module);
  if (sliced.empty()) return module;
  FreshNames names(module);
  Renamer renamer;
  std::vector<Decl> decls;
  for (const Decl& decl : module.decls) {
    if (has_offset(decl) && sliced.contains(decl.symbol->base.get())) {
      Symbol view = *decl.symbol;
      const std::uint32_t unit = alignment(view.offset);
      const SymbolRef start =
          make_symbol({SymbolKind::uniform, names.take(as_identifier(view.name + "_start")), u32});
      decls.push_back({.kind = DeclKind::let,
                       .where = decl.where,
                       .symbol = start,
                       .value = cast(u32, view.offset) / unit,
                       .is_opaque = true});
      view.offset = ref(start) * unit;
      decls.push_back({DeclKind::view, decl.where, make_symbol(std::move(view))});
      renamer.rename(decl.symbol, decls.back().symbol);
    } else {
      decls.push_back(decl);
    }
  }
  Module result = renamer.run(module);
  result.decls = std::move(decls);
  return result;
}

}  // namespace kiln::passes
