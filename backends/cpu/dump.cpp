// What the CPU back end makes of a program, as text.

#include <algorithm>
#include <map>
#include <tuple>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/cpu/codegen.h"

namespace kiln::cpu {

namespace {

std::string_view name_of(Pattern pattern) {
  constexpr std::array<std::string_view, 5> names = {"uniform", "contiguous", "transposed", "strided",
                                                     "gather"};
  return names.at(static_cast<std::size_t>(pattern));
}

std::string_view check_at(const KernelFacts& facts, ir::Span where) {
  std::string_view verdict = "no check";
  for (const KernelFacts::Check& check : facts.checks) {
    if (check.where.file != where.file || check.where.line != where.line ||
        check.where.column != where.column)
      continue;
    if (!check.cold) return "checked";
    verdict = "checked before the loop";
  }
  return verdict;
}

std::string report(const ir::Module& module, const ir::Kernel& kernel, const KernelFacts& facts) {
  // Unrolling and masking copy an access; the report has its dearest copy.
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t, bool, std::string>, KernelFacts::Access>
      accesses;
  for (const KernelFacts::Access& access : facts.accesses) {
    const ir::Span& at = access.where;
    Pattern& pattern =
        accesses.try_emplace({at.file, at.line, at.column, access.stores, access.array}, access)
            .first->second.pattern;
    pattern = std::max(pattern, access.pattern);
  }
  std::string text = fmt::format("kernel {}: workgroups of {}, in strips of {}\n", kernel.name,
                                 kernel.invocations(), facts.strip_width);
  for (const auto& [key, access] : accesses) {
    const ir::Span& at = access.where;
    text += fmt::format("  {}:{}:{}: {} {}: {}, {}\n",
                        at.file < module.sources.size() ? module.sources[at.file].name : "", at.line,
                        at.column, access.stores ? "store" : "load", access.array, name_of(access.pattern),
                        check_at(facts, at));
  }
  return text;
}

}  // namespace

std::string to_mlir(const Program& program, const CompileOptions& options) {
  const Translation translation(ir::module_of(program), options);
  translation.unit.verify();
  return translation.unit.to_text();
}

std::string to_llvm(const Program& program, const CompileOptions& options) {
  return Translation(ir::module_of(program), options).to_llvm()->to_text();
}

std::string to_asm(const Program& program, const CompileOptions& options) {
  return Translation(ir::module_of(program), options).to_llvm()->to_assembly();
}

std::string to_report(const Program& program, const CompileOptions& options) {
  const Translation translation(ir::module_of(program), options);
  const ir::Module& module = translation.plan.module();
  std::string text;
  std::uint32_t reported = 0;
  for (const ir::Dispatch& dispatch : translation.plan.dispatches) {
    const ir::Kernel& kernel = module.kernels[dispatch.kernel];
    text += dispatch.kernel == reported
                ? report(module, kernel, translation.kernels[reported++])
                : fmt::format("kernel {}: shares the code of {}\n", dispatch.name, kernel.name);
  }
  return text;
}

}  // namespace kiln::cpu
