#include "ir/support/tables.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

namespace kiln::ir {

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : separator).append(items[i]);
  return text;
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string format_ms(double milliseconds) {
  constexpr double resolution = 1e-4;
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(std::max(milliseconds, resolution))));
  return fmt::format("{:.{}f}", milliseconds, std::max(decimals, 1));
}

std::string format_amount(double amount, std::string_view unit) {
  constexpr std::array<std::string_view, 6> prefixes = {"", "k", "M", "G", "T", "P"};
  std::size_t power = 0;
  for (; amount >= 999.5 && power + 1 < prefixes.size(); ++power) amount /= 1000;
  return fmt::format("{:.3g} {}{}", amount, prefixes.at(power), unit);
}

std::string printable_ascii(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char c) { return c < ' ' || c > '~' || c == '\\'; }, ' ');
  return result;
}

}  // namespace kiln::ir
