#pragma once

#include <string_view>

namespace kiln::ir {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
constexpr bool continues_name(char c) { return starts_name(c) || is_digit(c); }

/// ASCII letters, digits and `_`, not starting with a digit.
bool is_identifier(std::string_view word);
/// A statement keyword, a type, a literal or an id.
bool is_reserved(std::string_view word);
/// Whether a program may declare this name.
inline bool is_valid_name(std::string_view word) { return is_identifier(word) && !is_reserved(word); }
/// Whether a buffer may have this name: a valid one, or a checkpoint's, which `.kir` text puts in backquotes.
bool is_buffer_name(std::string_view word);

}  // namespace kiln::ir
