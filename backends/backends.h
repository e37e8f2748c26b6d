#pragma once

// What each back end offers to `Device::open` and to `ir-dump`. No LLVM, MLIR or Vulkan type appears here.

#include <memory>
#include <string>

#include <kiln/emit.h>

#include "ir/driver.h"

namespace kiln::cpu {
std::shared_ptr<detail::Driver> open_driver(const DeviceOptions& options);
std::string to_mlir(const Program& program, const CompileOptions& options);
/// After LLVM's optimiser.
std::string to_llvm(const Program& program, const CompileOptions& options);
std::string to_asm(const Program& program, const CompileOptions& options);
/// For each source line with an access: whether it is uniform, contiguous or a gather, and is still checked.
std::string to_report(const Program& program, const CompileOptions& options);
}  // namespace kiln::cpu

namespace kiln::spirv {
std::shared_ptr<detail::Driver> open_driver(const DeviceOptions& options);
std::string to_mlir(const Program& program, const CompileOptions& options);
std::string to_asm(const Program& program, const CompileOptions& options);
std::string to_glsl(const Program& program, const CompileOptions& options);
}  // namespace kiln::spirv

namespace kiln::ptx {
std::string to_mlir(const Program& program, const CompileOptions& options);
/// After LLVM's optimiser.
std::string to_llvm(const Program& program, const CompileOptions& options);
}  // namespace kiln::ptx
