#pragma once

// The rules that can be checked on one node or statement alone: types, ranks and access modes. The validator
// applies them to everything; a front end may call them too, to report a mistake where it is made.
// Each throws a located Error. Of `module` only the sources are read, so it may be unfinished.

#include "ir/core/module.h"

namespace kiln::ir {

/// Checks this node against its operands, which are taken to be sound.
void check_node(const Module& module, const Expr& expr);

/// Checks a statement against the types of its expressions. Nested blocks are left out.
void check_statement(const Module& module, const Stmt& stmt);

/// Checks a declaration against the types of its expressions, and a view against its buffer.
void check_declaration(const Module& module, const Decl& decl);

/// Checks that `expr` is a 32- or 64-bit integer. `role` is what messages call it: "an index".
void check_integer(const Module& module, const Expr& expr, std::string_view role);

}  // namespace kiln::ir
