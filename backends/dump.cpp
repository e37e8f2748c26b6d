#include "backends/dump.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include <set>
#include "backends/backends.h"
#include "backends/pipelines.h"
#include "backends/report.h"
#include "ir/core/reject.h"
#include "ir/launch/constants.h"
#include "ir/runtime/binding.h"
#include "ir/support/messages.h"
#include "ir/text/print.h"

namespace kiln::dumps {

namespace {

std::string to_ir(const Program& program, const CompileOptions& options) {
  ir::Module module = ir::module_of(program);
  for (const auto& [name, value] : options.fixed) {
    const Scalar fitted = ir::fit_param(ir::module_of(program), name, value);
    ir::Decl& decl = module.decls[static_cast<std::size_t>(module.find(name) - module.decls.data())];
    decl.kind = ir::DeclKind::let;
    decl.value = ir::constant(fitted);
  }
  std::string text;
  if (!program.constants().empty()) {
    for (const ir::Kernel& kernel : ir::split_constants(module, options.fixed).once.kernels)
      text += fmt::format("# Kernel `{}` runs once.\n", kernel.name);
  }
  return text + ir::print(module);
}

std::string to_whole_gradient(const Program& program, const CompileOptions& options) {
  return to_gradient(program, {}, options);
}

template <Target (*target)()>
std::string to_lowered(const Program& program, const CompileOptions& options) {
  return ir::print(
      passes::lower(ir::module_of(program), pipeline_for(target_in(options.arch, target()), options)));
}

std::string to_lowered_for_cpu(const Program& program, const CompileOptions& options) {
  return ir::print(
      passes::lower(ir::module_of(program), cpu::pipeline(cpu::target_of(options.arch), options)));
}

std::string to_spirv_bytes(const Program& program, const CompileOptions& options) {
  const std::vector<std::uint32_t> words = to_spirv(program, options);
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(words[0])};
}

std::string to_dot(const Program& program, const CompileOptions& /*options*/) {
  return reports::to_dot(ir::module_of(program));
}

/// Text that is for reading always has the names and the lines.
template <std::string (*emit)(const Program&, const CompileOptions&)>
std::string with_lines(const Program& program, const CompileOptions& options) {
  CompileOptions chosen = options;
  chosen.line_info = true;
  return emit(program, chosen);
}

constexpr auto emitters = std::to_array<Emitter>({
    {"ir", "cpu", to_ir},
    {"gradient", "cpu", to_whole_gradient},
    {"lowered", "cpu", to_lowered_for_cpu},
    {"lowered", "vulkan", to_lowered<Target::vulkan>},
    {"lowered", "cuda", to_lowered<Target::cuda>},
    {"mlir", "cpu", cpu::to_mlir},
    {"mlir", "vulkan", spirv::to_mlir},
    {"mlir", "cuda", ptx::to_mlir},
    {"llvm", "cpu", with_lines<cpu::to_llvm>},
    {"llvm", "cuda", with_lines<ptx::to_llvm>},
    {"asm", "cpu", with_lines<cpu::to_asm>},
    {"report", "cpu", cpu::to_report},
    {"report", "vulkan", spirv::to_report},
    {"report", "cuda", ptx::to_report},
    {"dot", "cpu", to_dot},
    {"spirv", "vulkan", to_spirv_bytes},
    {"spirv-asm", "vulkan", with_lines<spirv::to_asm>},
    {"glsl", "vulkan", with_lines<spirv::to_glsl>},
    {"hlsl", "vulkan", with_lines<spirv::to_hlsl>},
    {"msl", "vulkan", with_lines<spirv::to_msl>},
    {"ptx", "cuda", with_lines<to_ptx>},
});

}  // namespace

std::string to_gradient(const Program& program, const GradientOptions& wanted,
                        const CompileOptions& options) {
  const Program derived = gradient(program, wanted);
  const ir::Module& module = ir::module_of(derived);
  std::set<std::string> atomics;
  for (const ir::Kernel& kernel : module.kernels) {
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
      ir::walk_exprs(stmt, [&](const ir::Expr& node) {
        if (is_atomic(node->op))
          atomics.insert(fmt::format("# An atomic remains on `{}`, for line {}.\n", node->symbol->name,
                                     stmt.where.line));
      });
    });
  }
  std::string text = atomics.empty() ? "# It has no atomics.\n" : "";
  for (const std::string& line : atomics) text += line;
  return fmt::format("# The gradient of {}. All that it stores is in its `scratch` buffers and arrays.\n{}{}",
                     program.name(), text, to_ir(derived, options));
}

std::vector<std::string> formats() {
  std::vector<std::string> names;
  for (const Emitter& emitter : emitters) {
    if (names.empty() || names.back() != emitter.format) names.emplace_back(emitter.format);
  }
  return names;
}

const Emitter& emitter_for(std::string_view format, std::string_view target) {
  const std::string_view backend = target.empty() ? target : Target::named(target).name();
  for (const Emitter& emitter : emitters) {
    if (emitter.format == format && emitter.backend == backend) return emitter;
  }
  const auto ways = std::ranges::count(emitters, format, &Emitter::format);
  if (ways == 0) {
    throw Error(ErrorCode::unknown_name, "there is no format " + ir::in_quotes(format),
                ir::suggest(format, formats()));
  }
  if (backend.empty() || ways == 1) return *std::ranges::find(emitters, format, &Emitter::format);
  throw Error(ErrorCode::usage, fmt::format("the {} back end makes no `{}`", backend, format),
              "use the format `mlir` or `spirv-asm`, or another target.");
}

std::string arch_for(std::string_view backend, std::string_view target, const std::string& arch) {
  if (!arch.empty() || target.empty() || target == backend || backend == "cpu") return arch;
  return Target::named(target).name() == backend ? Target::named(target).to_string() : arch;
}

Target tiling_target(std::string_view name, const std::string& arch) {
  // The code of an op's CPU tiling may be for a GPU, and then so is `arch`.
  if (name == "cpu" && !arch.starts_with("sm_")) return cpu::target_of(arch);
  return Target::named(name);
}

}  // namespace kiln::dumps

std::string kiln::dump(const Program& program, std::string_view format, std::string_view target,
                       const CompileOptions& options) {
  const dumps::Emitter& emitter = dumps::emitter_for(format, target);
  CompileOptions chosen = options;
  chosen.arch = dumps::arch_for(emitter.backend, target, options.arch);
  return emitter.emit(ir::with_constants(program, options.constant), chosen);
}
