#pragma once

// `wgmma`, which runs by itself. Its sums may not be touched, nor its operands in shared memory overwritten,
// until it has been waited for.

#include <functional>
#include <span>
#include <vector>

#include "backends/mlir/llvm_builder.h"
#include "ir/core/module.h"

namespace kiln::ptx {

/// The `warpgroup_step`s that are in flight, which all add to one private array.
class RunningProduct {
 public:
  /// Starts those at the front of `stmts`. `array` is the address of their sums.
  RunningProduct(codegen::LlvmBuilder& out, std::span<const ir::Stmt> stmts, mlir::Value array,
                 const std::function<mlir::Value(const ir::Expr&)>& evaluate);

  std::size_t steps() const { return steps_; }
  /// Whether it has to end before `stmt`.
  bool meets(const ir::Stmt& stmt) const;
  void wait() const;

 private:
  mlir::Value element(std::size_t index) const;
  /// Assembly whose first operands are the sums, which it updates. The `others` come after two numbers for
  /// each.
  std::vector<mlir::Value> update(const std::string& text, const std::vector<mlir::Value>& others) const;

  codegen::LlvmBuilder& out_;
  const ir::Symbol* symbol_;
  mlir::Value array_;
  std::size_t steps_ = 0;
  std::vector<mlir::Value> sums_;
};

}  // namespace kiln::ptx
