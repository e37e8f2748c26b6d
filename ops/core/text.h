#pragma once

// Reading attributes and tensor specs.

#include <charconv>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace kiln::ops {

/// The number that all of `text` is.
template <class T>
std::optional<T> read_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

inline std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// The items of "[a, b]", if `text` is in brackets.
inline std::optional<std::vector<std::string_view>> split_list(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return std::nullopt;
  text = trim(text.substr(1, text.size() - 2));
  std::vector<std::string_view> items;
  for (bool more = !text.empty(); more;) {
    const std::size_t comma = text.find(',');
    items.push_back(trim(text.substr(0, comma)));
    more = comma != std::string_view::npos;
    if (more) text.remove_prefix(comma + 1);
  }
  return items;
}

}  // namespace kiln::ops
