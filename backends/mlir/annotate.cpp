#include "backends/mlir/annotate.h"

#include <fmt/core.h>
#include <llvm/IR/AssemblyAnnotationWriter.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/FormattedStream.h>

#include <llvm/ADT/StringExtras.h>
#include "ir/support/tables.h"

namespace kiln::codegen {

namespace {

class Commenter : public llvm::AssemblyAnnotationWriter {
 public:
  explicit Commenter(const SourceLines& lines) : lines_(lines) {}

  void emitInstructionAnnot(const llvm::Instruction* instruction, llvm::formatted_raw_ostream& out) override {
    const llvm::DILocation* const at = instruction->getDebugLoc().get();
    if (at == nullptr || at->getLine() == 0) return;
    std::string comment = lines_.comment(lines_.entry_in(instruction->getFunction()->getName()),
                                         at->getFilename().str(), at->getLine());
    if (comment != last_) out << "  ; " << comment << '\n';
    last_ = std::move(comment);
  }

 private:
  const SourceLines& lines_;
  std::string last_;
};

/// The name of the argument that a line of PTX declares or loads, or "".
llvm::StringRef argument_in(llvm::StringRef line, const llvm::Function* function) {
  if (function == nullptr) return {};
  llvm::StringRef rest = line.split(function->getName().str() + "_param_").second;
  unsigned number = 0;
  return rest.consumeInteger(10, number) || number >= function->arg_size()
             ? ""
             : function->getArg(number)->getName();
}

}  // namespace

void name_values(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      for (const llvm::DbgVariableRecord& record : llvm::filterDbgVars(instruction.getDbgRecordRange())) {
        llvm::Value* const value = record.getValue();
        if (!llvm::isa<llvm::Constant>(value) && !value->hasName())
          value->setName(record.getVariable()->getName());
      }
      instruction.dropDbgRecords();
    }
  }
}

std::string annotated_ir(const llvm::Module& module, const SourceLines& lines) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  Commenter commenter(lines);
  module.print(stream, &commenter);
  return text;
}

std::string annotated_assembly(const llvm::Module& module, const SourceLines& lines,
                               std::string_view assembly, std::string_view marker) {
  std::string text;
  std::string last;
  std::string_view entry;
  const llvm::Function* function = nullptr;
  for (const llvm::StringRef whole : llvm::split(llvm::StringRef(assembly).rtrim(), '\n')) {
    const bool is_place = whole.starts_with("\t.loc\t");
    const auto [code, remark] = is_place ? whole.split(marker) : std::pair(whole, llvm::StringRef());
    text += code.rtrim();
    if (is_place) {
      // LLVM's own remark is FILE:LINE, perhaps with :COLUMN, which is 0.
      llvm::StringRef place = remark.drop_front();
      std::uint32_t line = 0;
      place.consume_back(":0");
      place.rsplit(':').second.getAsInteger(10, line);
      const std::string comment =
          line == 0 ? last : lines.comment(entry, place.rsplit(':').first.str(), line);
      if (comment != last) text += fmt::format("  {} {}", marker, comment);
      last = comment;
    } else if (const std::string_view named = lines.entry_in(code);
               !named.empty() && !code.contains(".file")) {
      entry = named;
      function = module.getFunction(entry);
    } else if (const llvm::StringRef argument = argument_in(code, function); !argument.empty()) {
      text += fmt::format("  {} {}", marker, ir::printable_ascii(argument));
    }
    text += '\n';
  }
  return text;
}

}  // namespace kiln::codegen
