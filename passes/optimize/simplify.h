#pragma once

#include <unordered_map>

#include "ir/core/expr.h"

namespace kiln::passes {

/// The pure operation that each `let` stands for.
using Definitions = std::unordered_map<ir::SymbolRef, ir::Expr>;

bool is_commutative(ir::Op op);

/// An atom, or one operation over atoms, with the same bits as `expr`, which is one pure operation over
/// atoms.
ir::Expr simplify(const ir::Expr& expr, const Definitions& definitions);

}  // namespace kiln::passes
