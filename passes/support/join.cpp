#include "passes/support/join.h"

#include <unordered_set>

#include "ir/core/rewriter.h"
#include "passes/support/flat_views.h"

namespace kiln::passes {

using namespace ir;

Module join(const Module& whole, std::vector<Module> parts) {
  Module result{whole.name, whole.sources, whole.decls};
  for (Module& part : parts) result.kernels.push_back(std::move(part.kernels.front()));
  std::unordered_set<const Symbol*> declared;
  for (const Decl& decl : whole.decls) declared.insert(decl.symbol.get());

  // Each part has made flat views of its own, whose names may clash with those of another.
  FlatViews views(result);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Renamer renamer;
    bool has_views = false;
    for (const Decl& decl : parts[i].decls) {
      if (decl.kind != DeclKind::view || declared.contains(decl.symbol.get())) continue;
      renamer.rename(decl.symbol, views.of(decl.symbol->base, decl.symbol->type));
      has_views = true;
    }
    if (!has_views) continue;
    parts[i].kernels.front() = std::move(result.kernels[i]);
    result.kernels[i] = std::move(renamer.run(parts[i]).kernels.front());
  }
  result.decls.insert(result.decls.end(), views.decls().begin(), views.decls().end());
  return result;
}

}  // namespace kiln::passes
