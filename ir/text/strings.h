#pragma once

// UTF-8, and strings as `.kir` text writes them.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace kiln::ir {

/// The bytes in the character that `text` starts with, or 0 if that is not well-formed UTF-8.
std::size_t utf8_length(std::string_view text);

/// In double quotes, with control characters and stray bytes escaped.
std::string to_string_literal(std::string_view text);

struct Escape {
  char value;
  std::size_t length;  ///< With the backslash.
};

/// The escape that `text` starts with, if it is one.
std::optional<Escape> read_escape(std::string_view text);

}  // namespace kiln::ir
