#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>

#include "ir/core/expr.h"

namespace kiln::ir {

/// The symbols that are printed under another name than their own.
using Renames = std::unordered_map<const Symbol*, std::string>;

/// What the place of an expression tells the parser about its type.
enum class Context : std::uint8_t {
  given,    ///< Literals will get the right type.
  none,     ///< The expression must show its own.
  folding,  ///< Nor may it be a bare literal, which would merge with the `-` or the cast around it.
};

/// Appends `expr` with no more parentheses and casts than it needs to be read back as it is.
void print_expr(std::string& out, const Expr& expr, Context context, const Renames& renames);

/// Whether one of these, which are typed alike, gives the others their type without the help of a cast.
bool shows_type(std::span<const Expr> exprs);

const std::string& printed_name(const Symbol& symbol, const Renames& renames);

}  // namespace kiln::ir
