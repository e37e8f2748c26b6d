#pragma once

// How the parser and the validator refuse a program.

#include <string>
#include <string_view>

#include "ir/core/module.h"

namespace kiln::ir {

struct Complaint {
  ErrorCode code;
  Span where;
  std::string message;
  std::string fix;
  const Symbol* about = nullptr;  ///< Gets a note at its declaration.
};

[[noreturn]] void reject(const Module& module, Complaint complaint);

/// Refuses `name` unless a program may declare it.
void check_name(const Module& module, std::string_view name, Span where);
void check_buffer_name(const Module& module, std::string_view name, Span where);
[[noreturn]] void reject_duplicate(const Module& module, std::string_view name, Span where, Span first);
/// `what` is "blocks" or "expressions".
[[noreturn]] void reject_nesting(const Module& module, std::string_view what, Span where);
[[noreturn]] void reject_run(const Module& module, std::string_view width, Span where);

/// In backquotes, and cut short if it is very long.
std::string in_quotes(std::string_view text);
/// "1 index", "2 indices"
std::string counted(std::size_t count, std::string_view one, std::string_view many);

}  // namespace kiln::ir
