#include "backends/spirv/shader.h"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/cache/cache.h"
#include "backends/pipelines.h"
#include "backends/spirv/kernel.h"
#include "backends/spirv/toolchain.h"
#include "ir/support/float_mode.h"

namespace kiln::spirv {

namespace {

constexpr int max_nesting = 1023;  // One of SPIR-V's universal limits.

bool uses_matrices(const ir::Kernel& kernel) {
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    found |= !stmt.exprs.empty() && ir::is_matrix_instruction(stmt.value()->op);
  });
  return found;
}

/// SPIRV-Tools walks all the dominators of each block of each branch or loop, which takes minutes over a few
/// thousand. It can be done without: it guards against our own mistakes, and tidies as any driver does.
/// Debian 12's does not know cooperative matrices, either.
bool suits_tools(const ir::Kernel& kernel) {
  if (uses_matrices(kernel)) return false;
  constexpr std::size_t max_steps = 1'000'000;
  constexpr std::size_t max_statements = 16'384;
  std::size_t constructs = 0;
  std::size_t nestings = 0;
  const std::function<void(const ir::Block&, std::size_t)> count = [&](const ir::Block& block,
                                                                       std::size_t depth) {
    for (const ir::Stmt& stmt : block) {
      for (const ir::Block& nested : stmt.blocks) {
        ++constructs;
        nestings += depth;
        count(nested, depth + 1);
      }
    }
  };
  count(kernel.body, 1);
  return constructs * nestings <= max_steps && ir::count_statements(kernel.body) <= max_statements;
}

std::vector<std::uint32_t> through_tools(Words module, const CompileOptions& options) {
  const std::string bytes = cache::Cache(options).get({"spirv", cache::bytes_of(module)}, [&] {
    validate(module);
    const std::vector<std::uint32_t> optimized = optimize(module, options.line_info);
    validate(optimized);
    return std::string(cache::bytes_of(optimized));
  });
  std::vector<std::uint32_t> words(bytes.size() / sizeof(std::uint32_t));
  std::memcpy(words.data(), bytes.data(), words.size() * sizeof(std::uint32_t));
  return words;
}

ShaderInterface emit(Builder& builder, const ir::Plan& plan) {
  if (builder.profile().needs_vulkan_model || std::ranges::any_of(plan.module().kernels, uses_matrices))
    builder.use_vulkan_memory_model();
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

Shader compile(const ir::Module& module, const CompileOptions& options, const Target& target,
               const Profile& profile) {
  const ir::DefaultFloatMode mode;
  ir::Plan plan = passes::plan(
      module, pipeline(target, options, profile.bugs, profile.float_controls2, profile.matrices));
  codegen::Unit unit({lines_if(options.line_info, module, plan)});
  Builder builder(unit, profile);
  ShaderInterface interface = emit(builder, plan);
  std::vector<std::uint32_t> words = builder.serialize();
  if (std::ranges::all_of(plan.module().kernels, suits_tools)) words = through_tools(words, options);
  return {std::move(plan), std::move(interface), std::move(words), unit.line_info().lines};
}

Shader compile(const ir::Module& module, const CompileOptions& options, const Profile& profile) {
  return compile(module, options, target_in(options.arch, Target::vulkan()), profile);
}

std::string to_mlir(const Program& program, const CompileOptions& options) {
  codegen::Unit unit;
  Builder builder(unit, {.bugs = {}});
  emit(builder,
       passes::plan(ir::module_of(program), pipeline(target_in(options.arch, Target::vulkan()), options)));
  return unit.to_text();
}

}  // namespace kiln::spirv

std::vector<std::uint32_t> kiln::to_spirv(const Program& program, const CompileOptions& options) {
  return spirv::compile(ir::module_of(program), options).words;
}
