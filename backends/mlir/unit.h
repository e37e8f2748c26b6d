#pragma once

#include <memory>
#include <string>

namespace mlir {
class MLIRContext;
class Operation;
}  // namespace mlir

namespace kiln::codegen {

/// An MLIR module, empty at first, with a context of its own: compiles share nothing.
class Unit {
 public:
  Unit();
  Unit(Unit&&) noexcept;
  Unit& operator=(Unit&&) noexcept;
  ~Unit();

  mlir::MLIRContext& context() const;
  /// The `builtin.module`.
  mlir::Operation* module() const;

  /// Throws an `internal` Error, with MLIR's complaints and the module's text, unless the module verifies.
  void verify() const;
  /// What MLIR has reported so far.
  const std::string& diagnostics() const;
  std::string to_text() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::codegen
