#include "backends/ptx/compile.h"

#include "backends/backends.h"
#include "backends/mlir/machine.h"
#include "backends/ptx/entry.h"

namespace kiln {

namespace ptx {

namespace {

using Lines = std::shared_ptr<const SourceLines>;

codegen::Unit build_unit(const ir::Plan& plan, const Architecture& architecture, const Lines& lines) {
  codegen::Unit unit({lines});
  NvvmBuilder out(unit);
  for (std::size_t i = 0; i < plan.kernels.size(); ++i)
    emit_entry(out, plan, i, plan_launch(plan, i, architecture));
  return unit;
}

/// Optimises the program, and gives it to `print`.
template <class Print>
std::string compile(const codegen::Unit& unit, const Architecture& architecture, Print print) {
  const codegen::Machine machine("nvptx64-nvidia-cuda", std::string(architecture.name),
                                 "+ptx" + std::to_string(architecture.ptx_version));
  codegen::LlvmModule module(unit, machine);
  module.optimize("default<O2>");
  return std::invoke(print, module);
}

}  // namespace

std::string to_text(const ir::Plan& plan, const Architecture& architecture, const Lines& lines,
                    const cache::Cache& cache) {
  const codegen::Unit unit = build_unit(plan, architecture, lines);
  const auto assemble = [&] {
    return compile(unit, architecture_of(plan, architecture), &codegen::LlvmModule::to_assembly);
  };
  return cache ? cache.get({"ptx", architecture.name, unit.to_bytecode()}, assemble) : assemble();
}

std::string to_mlir(const Program& program, const CompileOptions& options) {
  const Architecture& architecture = architecture_named(options.arch);
  const codegen::Unit unit = build_unit(plan_for(ir::module_of(program), options), architecture, nullptr);
  unit.verify();
  return unit.to_text();
}

std::string to_llvm(const Program& program, const CompileOptions& options) {
  const Architecture& architecture = architecture_named(options.arch);
  const ir::Plan plan = plan_for(ir::module_of(program), options);
  return compile(build_unit(plan, architecture, lines_if(options.line_info, ir::module_of(program), plan)),
                 architecture_of(plan, architecture), &codegen::LlvmModule::to_text);
}

}  // namespace ptx

std::string to_ptx(const Program& program, const CompileOptions& options) {
  const ptx::Architecture& architecture = ptx::architecture_named(options.arch);
  const ir::Plan plan = ptx::plan_for(ir::module_of(program), options);
  return ptx::to_text(plan, architecture, lines_if(options.line_info, ir::module_of(program), plan),
                      cache::Cache(options));
}

}  // namespace kiln
