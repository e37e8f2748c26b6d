#pragma once

#include <memory>
#include <string>

namespace mlir {
class MLIRContext;
class Operation;
}  // namespace mlir

namespace kiln {
class SourceLines;
}

namespace kiln::codegen {

struct LineInfo {
  std::shared_ptr<const SourceLines> lines = {};  ///< Null for none.
  bool has_tables = false;  ///< For a debugger, which needs more than the assembler's directives.
};

/// An MLIR module, empty at first, with a context of its own: compiles share nothing.
class Unit {
 public:
  explicit Unit(LineInfo line_info = {});
  Unit(Unit&&) noexcept;
  Unit& operator=(Unit&&) noexcept;
  ~Unit();

  mlir::MLIRContext& context() const;
  /// The `builtin.module`.
  mlir::Operation* module() const;
  const LineInfo& line_info() const { return line_info_; }

  /// Throws an `internal` Error, with MLIR's complaints and the module's text, unless the module verifies.
  void verify() const;
  /// What MLIR has reported so far.
  const std::string& diagnostics() const;
  std::string to_text() const;
  /// All of it, exactly, and faster than as text.
  std::string to_bytecode() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
  LineInfo line_info_;
};

}  // namespace kiln::codegen
