#pragma once

// MLIR writes the names of globals only, and lines of one file. So an operation's location stands for a place
// and a name by their numbers, which MLIR writes as a line and a column, and `resolve` puts right.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "backends/source_lines.h"
#include "backends/spirv/toolchain.h"

namespace kiln::spirv {

struct DebugInfo {
  struct Global {
    std::string name;
    std::string block = {};  ///< The name of its struct, if it is one.
    std::vector<std::string> members = {};
  };

  std::vector<ir::Span> places = {{}};
  std::vector<std::string> names = {""};
  std::map<std::string, Global> globals = {};  ///< By MLIR's symbol.

  std::vector<std::uint32_t> resolve(Words module, const SourceLines& lines) const;
};

}  // namespace kiln::spirv
