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

/// Of an operation's operands, those that share one type, so that a literal among them takes it from the
/// others. Unless the operation gives a bool, that is the result's type too.
template <class T>
std::span<const T> typed_alike(Op op, const std::vector<T>& operands) {
  const std::span<const T> all = operands;
  if (op == Op::select) return all.subspan(1);
  if (op == Op::workgroup_shuffle) return all.first(1);
  const Form form = info(op).form;
  return form == Form::special || form == Form::atomic ? all.first(0) : all;
}

bool needs_parentheses(const Expr& parent, std::size_t operand);

/// The levels of nesting that lie between `parent` and its operand in text; 0 along a chain.
int levels_to(const Expr& parent, std::size_t operand);

}  // namespace kiln::ir
