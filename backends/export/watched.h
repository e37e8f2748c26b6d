#pragma once

// The overflow rules of ir/launch/sizes.cpp, for params that are not known yet.

#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::exporting {

/// Both are expressions over params, with no `&&` or `||`.
struct Watched {
  ir::Expr value;
  ir::Expr overflows;  ///< Whether an integer operation on the way to it lost something.
};

class Watcher {
 public:
  explicit Watcher(const ir::Module& module);

  /// `root` is over the module's params and outer `let`s.
  const Watched& operator()(const ir::Expr& root);

 private:
  Watched watch(const ir::Expr& expr) const;

  std::unordered_map<const ir::Symbol*, Watched> uniforms_;
  /// Each node is kept beside its result, so that its address is not reused.
  std::unordered_map<const ir::Node*, std::pair<ir::Expr, Watched>> nodes_;
};

}  // namespace kiln::exporting
