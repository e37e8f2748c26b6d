#include "ir/text/strings.h"

#include <charconv>

#include <fmt/core.h>

namespace kiln::ir {

namespace {
constexpr std::string_view escape_letters = "\"\\nrt";
constexpr std::string_view escape_values = "\"\\\n\r\t";
}  // namespace

std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
  const unsigned first = byte(0);
  if (first < 0x80) return 1;
  if (first < 0xc2 || first > 0xf4) return 0;
  // The second byte's range rules out overlong forms, surrogates and anything past U+10FFFF.
  const unsigned low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  const unsigned high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  if (byte(1) < low || byte(1) > high) return 0;
  const std::size_t length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
  for (std::size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xc0U) != 0x80) return 0;
  }
  return length;
}

std::string to_string_literal(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const auto byte = static_cast<unsigned char>(text.front());
    if (const std::size_t at = escape_values.find(text.front()); at != std::string_view::npos) {
      result += {'\\', escape_letters[at]};
    } else if (length == 0 || byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result + '"';
}

std::optional<Escape> read_escape(std::string_view text) {
  if (text.size() < 2) return std::nullopt;
  if (const std::size_t at = escape_letters.find(text[1]); at != std::string_view::npos) {
    return Escape{escape_values[at], 2};
  }
  unsigned char byte = 0;
  if (text[1] != 'x' || text.size() < 4 ||
      std::from_chars(&text[2], &text[3] + 1, byte, 16).ptr != &text[3] + 1) {
    return std::nullopt;
  }
  return Escape{static_cast<char>(byte), 4};
}

}  // namespace kiln::ir
