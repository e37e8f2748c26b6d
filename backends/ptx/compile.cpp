#include "backends/backends.h"
#include "backends/mlir/machine.h"
#include "backends/ptx/entry.h"
#include "passes/pipeline.h"

namespace kiln {

namespace ptx {

namespace {

codegen::Unit build_unit(const Program& program, const CompileOptions& options) {
  const Architecture& architecture = architecture_named(options.arch);
  const ir::Plan plan = ir::make_plan(passes::lower(ir::module_of(program), Target::cuda(), options));
  codegen::Unit unit;
  NvvmBuilder out(unit);
  for (std::size_t i = 0; i < plan.kernels.size(); ++i)
    emit_entry(out, plan, i, plan_launch(plan, i, architecture));
  return unit;
}

/// Optimises the program, and gives it to `print`.
template <class Print>
std::string compile(const Program& program, const CompileOptions& options, Print print) {
  const Architecture& architecture = architecture_named(options.arch);
  const codegen::Machine machine("nvptx64-nvidia-cuda", std::string(architecture.name),
                                 "+ptx" + std::to_string(architecture.ptx_version));
  codegen::LlvmModule module(build_unit(program, options), machine);
  module.optimize("default<O2>");
  return std::invoke(print, module);
}

}  // namespace

std::string to_mlir(const Program& program, const CompileOptions& options) {
  const codegen::Unit unit = build_unit(program, options);
  unit.verify();
  return unit.to_text();
}

std::string to_llvm(const Program& program, const CompileOptions& options) {
  return compile(program, options, &codegen::LlvmModule::to_text);
}

}  // namespace ptx

std::string to_ptx(const Program& program, const CompileOptions& options) {
  return ptx::compile(program, options, &codegen::LlvmModule::to_assembly);
}

}  // namespace kiln
