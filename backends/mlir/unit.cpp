#include "backends/mlir/unit.h"

#include <mlir/Bytecode/BytecodeWriter.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/Diagnostics.h>
#include <mlir/IR/Verifier.h>

#include "ir/support/messages.h"

namespace kiln::codegen {

struct Unit::State {
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module{mlir::ModuleOp::create(mlir::UnknownLoc::get(&context))};
  std::string diagnostics;
};

Unit::Unit(LineInfo line_info) : state_(std::make_unique<State>()), line_info_(std::move(line_info)) {
  state_->context.getDiagEngine().registerHandler([state = state_.get()](mlir::Diagnostic& diagnostic) {
    state->diagnostics += diagnostic.str() + "\n";
  });
}

Unit::Unit(Unit&&) noexcept = default;
Unit& Unit::operator=(Unit&&) noexcept = default;
Unit::~Unit() = default;

mlir::MLIRContext& Unit::context() const { return state_->context; }

mlir::Operation* Unit::module() const { return state_->module->getOperation(); }

void Unit::verify() const {
  if (mlir::failed(mlir::verify(module()))) ir::bug("invalid MLIR: " + diagnostics() + to_text());
}

const std::string& Unit::diagnostics() const { return state_->diagnostics; }

std::string Unit::to_text() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module()->print(stream);
  return text;
}

std::string Unit::to_bytecode() const {
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  if (mlir::failed(mlir::writeBytecodeToFile(module(), stream)))
    ir::bug("MLIR wrote no bytecode: " + diagnostics());
  return bytes;
}

}  // namespace kiln::codegen
