#include "passes/pipeline.h"

#include <algorithm>
#include <functional>

#include "passes/passes.h"
#include "passes/ranges/ranges.h"

namespace kiln::passes {

namespace {

using ir::Module;

struct Pass {
  std::string_view name;
  std::function<Module(const Module&)> run;
  bool enabled = true;
};

std::vector<Pass> pipeline(const Target& target, const CompileOptions& options) {
  const bool checked = !options.unchecked;
  return {
      {"fix_params", [&](const Module& module) { return fix_params(module, options.fixed); }},
      {"normalize", normalize},
      {"remove_asserts", remove_asserts, !checked},
      {"structure_exits", structure_exits},
      {"fold", fold},
      {"unroll_loops", unroll_loops},
      {"fold", fold},
      {"promote_arrays", promote_arrays},
      {"insert_checks", insert_checks, checked},
      {"fold", fold},
      {"remove_proven_checks", remove_proven_checks},
      {"fold", fold},
      // Its test is in 64 bits, which a Vulkan device may lack.
      {"version_loops", version_loops, checked && target.kind() != Target::Kind::vulkan},
      // What these passes add needs no checks.
      {"expand_collectives", [&](const Module& module) { return expand_collectives(module, target); }},
      {"flatten", flatten},
      {"expand_math", [&](const Module& module) { return expand_math(module, target); }},
      {"expand_arithmetic", [&](const Module& module) { return expand_arithmetic(module, target); }},
      {"fold", fold},
  };
}

}  // namespace

Module lower(const Module& module, const Target& target, const CompileOptions& options,
             const AfterPass& after_pass) {
  Module current = module;
  for (const Pass& pass : pipeline(target, options)) {
    if (!pass.enabled) continue;
    current = pass.run(current);
    if (after_pass) after_pass(pass.name, ir::to_program(current));
  }
  return current;
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : pipeline(Target::cuda(), {})) {
    if (std::ranges::find(names, pass.name) == names.end()) names.push_back(pass.name);
  }
  return names;
}

}  // namespace kiln::passes
