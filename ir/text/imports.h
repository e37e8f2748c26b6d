#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "ir/text/lexer.h"

namespace kiln::ir {

/// The files that one text imports, directly or not.
class Imports {
 public:
  /// The module has that text as its one source.
  Imports(Module& module, bool are_allowed) : module_(module), are_allowed_(are_allowed) {}

  /// Takes the path after `import`. Unless that file has been read, adds it to the sources and calls `read`.
  void follow(Lexer& lexer, const std::function<void(std::uint32_t file)>& read);

 private:
  Module& module_;
  bool are_allowed_;
  std::vector<std::filesystem::path> open_;  ///< Each imports the next.
  std::set<std::filesystem::path> done_;
  std::size_t bytes_ = 0;
};

}  // namespace kiln::ir
