#pragma once

// Facts about how programs are written, which the parser, the printer and the validator share.

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "ir/core/expr.h"

namespace kiln::ir {

/// By BufferAccess.
inline constexpr std::array<std::string_view, 4> access_names = {"read", "write", "read_write", "scratch"};
inline constexpr std::string_view axis_names = "xyz";

bool needs_parentheses(const Expr& parent, std::size_t operand);

/// The levels of nesting that lie between `parent` and its operand in text; 0 along a chain.
int levels_to(const Expr& parent, std::size_t operand);

}  // namespace kiln::ir
