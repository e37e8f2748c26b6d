#pragma once

#include <span>

#include "ir/core/module.h"
#include "ir/eval/formulas.h"

namespace kiln::exporting {

using ir::Formulas;

/// Replaces each of `roots`, which are formulas over the params of `module`, by one that other languages can
/// evaluate line by line: it has no math function, and each operation is defined in C for what it gets.
Formulas lower_formulas(const ir::Module& module, std::span<ir::Expr* const> roots);

}  // namespace kiln::exporting
