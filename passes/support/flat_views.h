#pragma once

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include <unordered_map>
#include "ir/core/module.h"

namespace kiln::passes {

/// Names that a module does not have.
class FreshNames {
 public:
  explicit FreshNames(const ir::Module& module);

  /// `stem`, with a number if that is taken.
  std::string take(const std::string& stem);

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> numbers_;  ///< By stem, the last that was tried.
};

/// The views of rank 1 that cover whole buffers, one for each element type that is wanted.
class FlatViews {
 public:
  /// The views get names that `module` does not have.
  explicit FlatViews(const ir::Module& module) : names_(module) {}

  /// The buffer itself, if it will do.
  ir::SymbolRef of(const ir::SymbolRef& buffer, DType type);
  const std::vector<ir::Decl>& decls() const { return decls_; }

 private:
  FreshNames names_;
  std::map<std::pair<const ir::Symbol*, DType>, ir::SymbolRef> views_;
  std::vector<ir::Decl> decls_;
};

}  // namespace kiln::passes
