// `ir-dump --emit report` for CUDA.

#include <fmt/core.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Regex.h>

#include "backends/backends.h"
#include "backends/ptx/compile.h"
#include "backends/ptx/launch.h"
#include "backends/report.h"
#include "ir/support/file.h"

namespace kiln::ptx {

namespace {

class TemporaryFile {
 public:
  TemporaryFile() {
    if (const std::error_code error = llvm::sys::fs::createTemporaryFile("kiln", "", path_))
      ir::io_error("write", "a temporary file", error.value());
    remover_.setFile(path_);
  }
  std::string path() const { return std::string(path_); }

 private:
  llvm::SmallString<128> path_;
  llvm::FileRemover remover_;
};

/// What `ptxas -v` prints.
std::string assemble(const std::string& ptxas, const std::string& text, std::string_view architecture) {
  const TemporaryFile source, binary, log;
  ir::OutputFile file(source.path());
  file.write(text);
  file.commit();
  llvm::sys::ExecuteAndWait(ptxas, {ptxas, "-v", "-arch", architecture, "-o", binary.path(), source.path()},
                            std::nullopt, {llvm::StringRef(), llvm::StringRef(), log.path()});
  return ir::InputFile(log.path()).text(0, ir::limits::text_bytes);
}

std::string registers_of(const std::string& entry, llvm::StringRef log) {
  llvm::SmallVector<llvm::StringRef> found;
  if (!llvm::Regex("([0-9]+) bytes spill stores[^U]*Used ([0-9]+) registers")
           .match(log.split("Function properties for " + entry + "\n").second, &found))
    return "ptxas gave no registers: " + log.split('\n').first.str();
  return fmt::format("{} registers, {} bytes spilled", found[2].str(), found[1].str());
}

}  // namespace

std::string to_report(const Program& program, const CompileOptions& options) {
  const Architecture& architecture = architecture_named(options.arch);
  const ir::Plan plan = plan_for(ir::module_of(program), options);
  const llvm::ErrorOr<std::string> ptxas = llvm::sys::findProgramByName("ptxas");
  const std::string log =
      ptxas ? assemble(*ptxas, to_text(plan, architecture, nullptr), architecture_of(plan, architecture).name)
            : "";
  return reports::report(ir::module_of(program), plan, [&](std::size_t kernel) {
    return reports::describe_for_gpu(
        plan.module().kernels[kernel], plan_launch(plan, kernel, architecture).shared_bytes,
        ptxas ? registers_of(plan.kernels[kernel].entry, log) : "for registers, put ptxas on PATH");
  });
}

}  // namespace kiln::ptx
