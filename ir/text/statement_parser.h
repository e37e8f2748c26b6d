#pragma once

#include <functional>

#include "ir/text/expression_parser.h"

namespace kiln::ir {

/// Reads a kernel's body, braces included.
Block parse_body(const Module& module, Lexer& lexer, Scope& scope);

/// Reads `{`, calls `item` for each statement or declaration, and reads `}`.
void parse_braces(Lexer& lexer, const std::function<void()>& item);

}  // namespace kiln::ir
