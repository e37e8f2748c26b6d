#include "backends/spirv/shader.h"

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/spirv/excerpt.h"
#include "backends/spirv/kernel.h"
#include "backends/spirv/toolchain.h"
#include "ir/float_mode.h"
#include "passes/pipeline.h"

namespace kiln::spirv {

namespace {

constexpr int max_nesting = 1023;  // One of SPIR-V's universal limits.

ShaderInterface emit(Builder& builder, const ir::Plan& plan) {
  ShaderInterface interface;
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const int nesting = interface.kernels.emplace_back(emit_kernel(builder, plan, i)).nesting;
    if (nesting <= max_nesting) continue;
    const ir::Kernel& kernel = plan.module().kernels[i];
    throw Error(ErrorCode::unsupported,
                fmt::format("kernel `{}` nests branches and loops {} deep, and SPIR-V allows {}", kernel.name,
                            nesting, max_nesting),
                "flatten its control flow.", plan.module().locate(kernel.where));
  }
  // A module must have an entry point, even for a program that only fills its buffers.
  if (plan.kernels.empty()) builder.entry_point("nothing", {1, 1, 1}, [] {});
  interface.features = builder.finish();
  return interface;
}

}  // namespace

Shader compile(const ir::Module& module, const CompileOptions& options, const Profile& profile) {
  const ir::DefaultFloatMode mode;
  ir::Plan plan = passes::plan(module, Target::vulkan(), options);
  codegen::Unit unit;
  Builder builder(unit, profile);
  ShaderInterface interface = emit(builder, plan);
  const std::vector<std::uint32_t> raw = builder.serialize();
  validate(raw);
  std::vector<std::uint32_t> words = optimize(raw);
  validate(words);
  return {std::move(plan), std::move(interface), std::move(words)};
}

std::string to_mlir(const Program& program, const CompileOptions& options) {
  codegen::Unit unit;
  Builder builder(unit, {});
  emit(builder, passes::plan(ir::module_of(program), Target::vulkan(), options));
  return unit.to_text();
}

std::string to_asm(const Program& program, const CompileOptions& options) {
  return disassemble(to_spirv(program, options));
}

std::string to_glsl(const Program& program, const CompileOptions& options) {
  const Shader shader = compile(ir::module_of(program), options, {});
  const std::map<std::string, Excerpt> excerpts = excerpts_of(shader.words);
  std::string text;
  for (const ir::KernelPlan& kernel : shader.plan.kernels) {
    if (shader.plan.kernels.size() > 1) text += fmt::format("// Entry point {}\n", kernel.entry);
    text += decompile(copy_excerpt(shader.words, excerpts.at(kernel.entry)), kernel.entry);
  }
  return text;
}

}  // namespace kiln::spirv

std::vector<std::uint32_t> kiln::to_spirv(const Program& program, const CompileOptions& options) {
  return spirv::compile(ir::module_of(program), options, {}).words;
}
