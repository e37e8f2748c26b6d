// What the CPU back end makes of a program, as text.

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/cpu/codegen.h"
#include "backends/report.h"

namespace kiln::cpu {

namespace {

std::string_view name_of(Pattern pattern) {
  constexpr std::array<std::string_view, 6> names = {"uniform", "contiguous", "transposed",
                                                     "strided", "gather",     "scalar"};
  return names.at(static_cast<std::size_t>(pattern));
}

reports::Code describe(const ir::Kernel& kernel, const KernelFacts& facts) {
  // Unrolling and masking copy an access; the report has its dearest copy.
  std::map<reports::Site, Pattern> patterns;
  for (const KernelFacts::Access& access : facts.accesses) {
    Pattern& pattern = patterns[reports::site_of(access.where, access.kind, access.array)];
    pattern = std::max(pattern, access.pattern);
  }
  reports::Code code{
      fmt::format("workgroups of {}, in strips of {}", kernel.invocations(), facts.strip_width), {}};
  for (const auto& [site, pattern] : patterns) code.accesses.emplace(site, name_of(pattern));
  return code;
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
  return reports::report(ir::module_of(program), translation.plan, [&](std::size_t kernel) {
    return describe(translation.plan.module().kernels[kernel], translation.kernels[kernel]);
  });
}

}  // namespace kiln::cpu
