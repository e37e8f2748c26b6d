#pragma once

// What each back end offers to `Device::open`, to `export_program` and to `ir-dump`. No LLVM, MLIR or Vulkan
// type appears here.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <kiln/emit.h>

#include "backends/export/part.h"
#include "ir/runtime/driver.h"

namespace kiln::cpu {
std::shared_ptr<detail::Driver> open_driver(const DeviceOptions& options);
/// The target of a processor that LLVM knows by this name; the host's, for "".
Target target_of(const std::string& processor);
std::string to_mlir(const Program& program, const CompileOptions& options);
/// After LLVM's optimiser.
std::string to_llvm(const Program& program, const CompileOptions& options);
std::string to_asm(const Program& program, const CompileOptions& options);
/// For each source line with an access: whether it is uniform, contiguous or a gather, and is still checked.
std::string to_report(const Program& program, const CompileOptions& options);
/// The object's symbols start with `name`.
exporting::Part to_export(const ir::Module& module, const CompileOptions& options, const std::string& name);
}  // namespace kiln::cpu

namespace kiln::spirv {
/// Each device's description, the default first. Throws `unavailable`, with the reason, if there is none.
std::vector<std::string> list_devices();
/// `index` is a position in that list.
std::shared_ptr<detail::Driver> open_driver(std::size_t index);
std::string to_mlir(const Program& program, const CompileOptions& options);
// These four need `line_info`.
std::string to_asm(const Program& program, const CompileOptions& options);
std::string to_glsl(const Program& program, const CompileOptions& options);
std::string to_hlsl(const Program& program, const CompileOptions& options);
std::string to_msl(const Program& program, const CompileOptions& options);

std::string to_report(const Program& program, const CompileOptions& options);
exporting::Part to_export(const ir::Module& module, const CompileOptions& options);
}  // namespace kiln::spirv

namespace kiln::ptx {
/// As for SPIR-V.
std::vector<std::string> list_devices();
/// Without a stream, the device makes its own.
std::shared_ptr<detail::Driver> open_driver(std::size_t index, const std::optional<CudaStream>& stream);
std::string to_mlir(const Program& program, const CompileOptions& options);
/// After LLVM's optimiser.
std::string to_llvm(const Program& program, const CompileOptions& options);
std::string to_report(const Program& program, const CompileOptions& options);
exporting::Part to_export(const ir::Module& module, const CompileOptions& options);
}  // namespace kiln::ptx
