#include "backends/absent/absent.h"
#include "backends/backends.h"

namespace kiln::cpu {

namespace {
[[noreturn]] void absent() { switched_off("cpu", "KILN_BACKEND_CPU"); }
}  // namespace

/// The host's is known without LLVM, and so the IR can still be shown.
Target target_of(const std::string& processor) {
  if (!processor.empty()) absent();
  return Target::cpu();
}

std::shared_ptr<detail::Driver> open_driver(const DeviceOptions&) { absent(); }
std::string to_mlir(const Program&, const CompileOptions&) { absent(); }
std::string to_llvm(const Program&, const CompileOptions&) { absent(); }
std::string to_asm(const Program&, const CompileOptions&) { absent(); }
std::string to_report(const Program&, const CompileOptions&) { absent(); }
exporting::Part to_export(const ir::Module&, const CompileOptions&, const std::string&) { absent(); }

}  // namespace kiln::cpu
