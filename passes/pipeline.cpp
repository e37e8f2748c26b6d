#include "passes/pipeline.h"

#include <algorithm>

#include "ir/launch/dedup.h"
#include "ir/support/float_mode.h"
#include "ir/support/parallel.h"
#include "passes/legalize/stop_after_faults.h"
#include "passes/passes.h"
#include "passes/support/join.h"

namespace kiln::passes {

namespace {

using ir::Module;

// These two see the whole program.
constexpr std::string_view first_pass = "fix_params";
constexpr std::string_view last_pass = "stop_after_faults";

/// The CPU's code watches the status word by itself, since it can return from anywhere.
Module finished(Module joined, const Target& target) {
  return target.is_cpu() ? std::move(joined) : stop_after_faults(joined);
}

}  // namespace

Module lower(const Module& module, const Target& target, const CompileOptions& options,
             const AfterPass& after_pass) {
  const ir::DefaultFloatMode mode;
  const Module fixed = hide_offsets(fix_params(module, options.fixed));
  if (after_pass) after_pass(first_pass, ir::to_program(fixed));
  const ir::Deduplication dedup = ir::deduplicate_kernels(fixed);
  std::vector<Module> parts(fixed.kernels.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = ir::isolate(fixed, dedup, i);
  for (const Pass& pass : pipeline(target, options)) {
    if (!pass.enabled) continue;
    for (Module& part : parts) part = pass.run(part);
    if (after_pass) after_pass(pass.name, ir::to_program(join(fixed, parts)));
  }
  Module lowered = finished(join(fixed, std::move(parts)), target);
  if (after_pass && !target.is_cpu()) after_pass(last_pass, ir::to_program(lowered));
  return lowered;
}

ir::Plan plan(const Module& module, const Target& target, const CompileOptions& options, int threads,
              std::uint64_t max_unrolled_accesses) {
  const ir::DefaultFloatMode mode;
  const Module fixed = hide_offsets(fix_params(module, options.fixed));
  const ir::Deduplication dedup = ir::deduplicate_kernels(fixed);
  const std::vector<Pass> passes = pipeline(target, options, max_unrolled_accesses);
  std::vector<Module> parts(dedup.firsts.size());
  ir::in_parallel(parts.size(), threads, [&](std::size_t set) {
    parts[set] = ir::isolate(fixed, dedup, dedup.firsts[set]);
    for (const Pass& pass : passes) {
      if (pass.enabled) parts[set] = pass.run(parts[set]);
    }
  });
  return ir::make_plan(finished(join(fixed, std::move(parts)), target), dedup);
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names = {first_pass};
  for (const Pass& pass : pipeline(Target::cuda(), {})) {
    if (std::ranges::find(names, pass.name) == names.end()) names.push_back(pass.name);
  }
  names.push_back(last_pass);
  return names;
}

}  // namespace kiln::passes
