#include "ir/core/locator.h"

#include <algorithm>

#include <fmt/core.h>

namespace kiln::ir {

Locator::Locator(const Module& module) : module_(module), lines_(module.sources.size()) {
  for (std::size_t file = 0; file < lines_.size(); ++file) {
    if (!module.sources[file].text) continue;
    for (std::string_view rest = *module.sources[file].text; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      lines_[file].push_back(line.substr(0, line.find('\r')));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    }
  }
}

Location Locator::operator()(Span where) const {
  constexpr std::size_t longest = 1000;
  if (where.line == 0 || where.file >= lines_.size()) return {};
  Location location{module_.sources[where.file].name, where.line, where.column, where.length};
  const std::vector<std::string_view>& lines = lines_[where.file];
  if (where.line <= lines.size() && lines[where.line - 1].size() <= longest)
    location.source_line = lines[where.line - 1];
  return location;
}

std::string brief(const Location& location) {
  if (location.line == 0) return "";
  return fmt::format("{}:{}", location.file.substr(location.file.rfind('/') + 1), location.line);
}

}  // namespace kiln::ir
