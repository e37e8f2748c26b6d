#pragma once

// Names and source lines in LLVM's IR and assembly.

#include <string>
#include <string_view>

#include "backends/source_lines.h"

namespace llvm {
class Module;
}

namespace kiln::codegen {

/// Gives each value the name from LlvmBuilder::name, and leaves no variables in the debug information.
void name_values(llvm::Module& module);

/// The module's text, with a comment wherever the source line changes.
std::string annotated_ir(const llvm::Module& module, const SourceLines& lines);

/// The same for its verbose assembly, whose comments start with `marker`. PTX's arguments get their names.
std::string annotated_assembly(const llvm::Module& module, const SourceLines& lines,
                               std::string_view assembly, std::string_view marker);

}  // namespace kiln::codegen
