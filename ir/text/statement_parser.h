#pragma once

#include <functional>

#include "ir/text/expression_parser.h"

namespace kiln::ir {

/// Reads a kernel's body, braces included.
Block parse_body(const Module& module, Lexer& lexer, Scope& scope, Functions& functions);

/// The same for a function, whose calls are not yet inlined. If it gives a value, every path ends in a
/// `return` that holds one, and all have one type: `result`, if that is given.
Block parse_function_body(const Module& module, Lexer& lexer, Scope& scope, Functions& functions,
                          std::optional<DType> result);

/// Reads `{`, calls `item` for each statement or declaration, and reads `}`.
void parse_braces(Lexer& lexer, const std::function<void()>& item);

}  // namespace kiln::ir
