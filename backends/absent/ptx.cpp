#include <kiln/cuda.h>

#include "backends/absent/absent.h"
#include "backends/backends.h"

namespace kiln {

namespace {
[[noreturn]] void absent() { switched_off("cuda", "KILN_BACKEND_CUDA"); }
}  // namespace

std::string to_ptx(const Program&, const CompileOptions&) { absent(); }
Device adopt(const CudaContext&) { absent(); }
void note_replayed(const Launch&) { absent(); }

namespace ptx {
std::vector<std::string> list_devices() { absent(); }
std::shared_ptr<detail::Driver> open_driver(std::size_t, const std::optional<CudaStream>&) { absent(); }
std::string to_mlir(const Program&, const CompileOptions&) { absent(); }
std::string to_llvm(const Program&, const CompileOptions&) { absent(); }
std::string to_report(const Program&, const CompileOptions&) { absent(); }
exporting::Part to_export(const ir::Module&, const CompileOptions&) { absent(); }
}  // namespace ptx

}  // namespace kiln
