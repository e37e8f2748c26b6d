#include "ir/core/names.h"

#include <algorithm>
#include <array>
#include <functional>

#include "ir/core/op.h"

namespace kiln::ir {

bool is_identifier(std::string_view word) {
  return !word.empty() && starts_name(word.front()) && std::ranges::all_of(word, continues_name);
}

bool is_buffer_name(std::string_view word) {
  const auto is_separator = [](char c) { return c == '.' || c == '/' || c == ':' || c == '-'; };
  if (std::ranges::none_of(word, is_separator)) return is_valid_name(word);
  // It is then neither a command's flag, nor any other token of the language.
  return word.front() != '-' && std::ranges::any_of(word, continues_name) &&
         std::ranges::all_of(word, [&](char c) { return continues_name(c) || is_separator(c); });
}

std::string as_identifier(std::string name) {
  std::ranges::replace_if(name, std::not_fn(continues_name), '_');
  return !name.empty() && is_digit(name.front()) ? "_" + name : name;
}

bool is_reserved(std::string_view word) {
  constexpr auto keywords = std::to_array<std::string_view>(
      {"let", "var", "shared", "if", "else", "for", "unroll", "while", "break", "continue", "return",
       "barrier", "assert", "print", "region", "true", "false", "inf", "nan"});
  return std::ranges::find(keywords, word) != keywords.end() || dtype_named(word) || find_op(Form::id, word);
}

}  // namespace kiln::ir
