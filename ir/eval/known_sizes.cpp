#include "ir/eval/known_sizes.h"

#include "ir/eval/formulas.h"

namespace kiln::ir {

KnownSizes known_sizes(const Module& module, std::optional<Scalar> guess) {
  Formulas formulas;
  KnownSizes sizes;
  for (const Decl& decl : module.decls) {
    if (decl.kind == DeclKind::param && guess) {
      formulas.define(*decl.symbol, decl.value ? decl.value : constant(decl.symbol->type, *guess));
    } else if (decl.kind == DeclKind::let) {
      formulas.define(*decl.symbol, decl.value);
    } else if (decl.symbol && decl.symbol->is_array()) {
      Symbol folded;
      for (const Expr& dim : decl.symbol->dims) folded.dims.push_back(formulas.add(dim));
      if (const std::optional<std::uint64_t> size = folded.constant_size()) sizes[decl.symbol.get()] = *size;
    }
  }
  return sizes;
}

}  // namespace kiln::ir
