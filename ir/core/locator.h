#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/core/module.h"

namespace kiln::ir {

/// Module::locate for many places: it finds the lines once, and quotes none that is very long.
class Locator {
 public:
  explicit Locator(const Module& module);

  Location operator()(Span where) const;
  /// None, for C++.
  const std::vector<std::string_view>& lines(std::size_t file) const { return lines_[file]; }

 private:
  const Module& module_;
  std::vector<std::vector<std::string_view>> lines_;
};

/// "file.kir:12", without the file's folder; empty for nowhere.
std::string brief(const Location& location);

}  // namespace kiln::ir
