// The part of LlvmBuilder that writes line information.

#include <llvm/BinaryFormat/Dwarf.h>

#include "backends/mlir/llvm_dialect.h"
#include "backends/source_lines.h"

namespace kiln::codegen {

void LlvmBuilder::describe(mlir::Operation* function, const std::string& name) {
  if (where_.line == 0) return;
  mlir::MLIRContext* const context = &unit_.context();
  const auto file = LLVM::DIFileAttr::get(context, unit_.line_info().lines->file(where_), "");
  const auto distinct = [&] { return mlir::DistinctAttr::create(builder_->getUnitAttr()); };
  if (!compile_unit_) {
    compile_unit_ = LLVM::DICompileUnitAttr::get(
        distinct(), llvm::dwarf::DW_LANG_C, file, builder_->getStringAttr("kiln"), true,
        unit_.line_info().has_tables ? LLVM::DIEmissionKind::Full
                                     : LLVM::DIEmissionKind::DebugDirectivesOnly);
  }
  scope_ =
      LLVM::DISubprogramAttr::get(context, distinct(), mlir::cast<LLVM::DICompileUnitAttr>(compile_unit_),
                                  file, builder_->getStringAttr(name), {}, file, where_.line, where_.line,
                                  LLVM::DISubprogramFlags::Definition | LLVM::DISubprogramFlags::Optimized,
                                  LLVM::DISubroutineTypeAttr::get(context, {}), {}, {});
  locate(where_);
  function->setLoc(location_);
}

void LlvmBuilder::locate(ir::Span where) {
  const SourceLines* const lines = unit_.line_info().lines.get();
  if (lines == nullptr || (scope_ && where.line == 0)) return;
  where_ = where;
  location_ = builder_->getUnknownLoc();
  if (!scope_) return;
  const auto function = mlir::cast<LLVM::DISubprogramAttr>(scope_);
  const auto file = LLVM::DIFileAttr::get(&unit_.context(), lines->file(where), "");
  // With columns, assembly would have a directive for nearly every instruction.
  location_ = builder_->getFusedLoc(
      {mlir::FileLineColLoc::get(file.getName(), where.line, 0)},
      file == function.getFile() ? scope_ : LLVM::DILexicalBlockFileAttr::get(function, file, 0));
}

// MLIR's values have no names. Each travels as a debugger's variable, which `name_values` then removes.
void LlvmBuilder::name(Value value, const std::string& name) {
  if (!scope_ || !value || name.empty()) return;
  make<LLVM::DbgValueOp>(value, LLVM::DILocalVariableAttr::get(mlir::cast<LLVM::DIScopeAttr>(scope_), name,
                                                               {}, 0, 0, 0, {}, LLVM::DIFlags::Zero));
}

void LlvmBuilder::name(Value value, ir::Op id, unsigned axis) {
  if (!scope_) return;
  const SourceLines& lines = *unit_.line_info().lines;
  name(value, lines.name_of(lines.entry_in(mlir::cast<LLVM::DISubprogramAttr>(scope_).getName().getValue()),
                            id, axis));
}

}  // namespace kiln::codegen
