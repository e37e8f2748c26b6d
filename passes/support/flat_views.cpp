#include "passes/support/flat_views.h"

#include <fmt/core.h>

#include "ir/core/operators.h"

namespace kiln::passes {

using namespace ir;

namespace {

Expr length(const Symbol& buffer, DType type) {
  Expr count;
  for (const Expr& dim : buffer.dims) count = count ? count * cast(u64, dim) : cast(u64, dim);
  if (!count) count = constant(u64, 1);
  if (size_of(type) == size_of(buffer.type)) return count;
  return min(count * size_of(buffer.type) / size_of(type), limits::elements);
}

}  // namespace

FreshNames::FreshNames(const Module& module) {
  for (const Decl& decl : module.decls) {
    if (decl.symbol) taken_.insert(decl.symbol->name);
  }
  for (const Kernel& kernel : module.kernels) {
    taken_.insert(kernel.name);
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stmt.declares()) taken_.insert(stmt.symbol->name);
    });
  }
}

SymbolRef FlatViews::of(const SymbolRef& buffer, DType type) {
  if (buffer->dims.size() == 1 && buffer->type == type) return buffer;
  SymbolRef& view = views_[{buffer.get(), type}];
  if (view) return view;
  view = make_symbol({SymbolKind::view,
                      names_.take(buffer->name + "_flat"),
                      type,
                      buffer->where,
                      {length(*buffer, type)},
                      buffer->access,
                      buffer});
  decls_.push_back({DeclKind::view, buffer->where, view});
  return view;
}

std::string FreshNames::take(const std::string& stem) {
  std::string name = stem;
  while (!taken_.insert(name).second)
    name = fmt::format("{}{}", stem, ++numbers_.try_emplace(stem, 1).first->second);
  return name;
}

}  // namespace kiln::passes
