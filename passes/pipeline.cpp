#include "passes/pipeline.h"

#include "ir/launch/dedup.h"
#include "ir/support/float_mode.h"
#include "ir/support/parallel.h"
#include "passes/passes.h"
#include "passes/support/join.h"

namespace kiln::passes {

using ir::Module;

namespace {

Module finish(Module joined, const Pipeline& pipeline, const AfterPass& after_pass) {
  for (const Pass& pass : pipeline.whole_program) {
    if (!pass.enabled) continue;
    joined = pass.run(joined);
    if (after_pass) after_pass(pass.name, ir::to_program(joined));
  }
  return joined;
}

}  // namespace

Pipeline common_pipeline(const Target& target, const CompileOptions& options, MatrixUnits units,
                         std::uint64_t max_unrolled_accesses, const std::vector<MatrixShape>& cooperative) {
  const bool checked = !options.unchecked;
  return {
      options.fixed,
      {
          {"expand_tiles",
           [=](const Module& module) { return expand_tiles(module, target, units, cooperative); }},
          {"normalize", normalize},
          {"remove_asserts", remove_asserts, !checked},
          {"structure_exits", structure_exits},
          {"fold", fold},
          {"unroll_loops", [=](const Module& module) { return unroll_loops(module, max_unrolled_accesses); }},
          {"fold", fold},
          {"promote_arrays", promote_arrays},
          {"insert_checks", insert_checks, checked},
          {"fold", fold},
          {"remove_proven_checks", remove_proven_checks},
          {"fold", fold},
          {"version_loops", version_loops, checked && target.has(Target::Feature::int64)},
          // What the passes add from here on needs no checks.
          {"expand_collectives", [=](const Module& module) { return expand_collectives(module, target); }},
          {"flatten", flatten},
      }};
}

Module lower(const Module& module, const Pipeline& pipeline, const AfterPass& after_pass) {
  const ir::DefaultFloatMode mode;
  const Module fixed = hide_offsets(fix_params(module, pipeline.fixed));
  if (after_pass) after_pass("fix_params", ir::to_program(fixed));
  const ir::Deduplication dedup = ir::deduplicate_kernels(fixed);
  std::vector<Module> parts(fixed.kernels.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = ir::isolate(fixed, dedup, i);
  for (const Pass& pass : pipeline.per_kernel) {
    if (!pass.enabled) continue;
    for (Module& part : parts) part = pass.run(part);
    if (after_pass) after_pass(pass.name, ir::to_program(join(fixed, parts)));
  }
  return finish(join(fixed, std::move(parts)), pipeline, after_pass);
}

ir::Plan plan(const Module& module, const Pipeline& pipeline, const ir::Threads& threads) {
  const ir::DefaultFloatMode mode;
  const Module fixed = hide_offsets(fix_params(module, pipeline.fixed));
  const ir::Deduplication dedup = ir::deduplicate_kernels(fixed, threads);
  std::vector<Module> parts(dedup.firsts.size());
  ir::in_parallel(parts.size(), threads, [&](std::size_t set) {
    parts[set] = ir::isolate(fixed, dedup, dedup.firsts[set]);
    for (const Pass& pass : pipeline.per_kernel) {
      if (pass.enabled) parts[set] = pass.run(parts[set]);
    }
  });
  return ir::make_plan(finish(join(fixed, std::move(parts)), pipeline, {}), dedup);
}

}  // namespace kiln::passes
