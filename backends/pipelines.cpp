#include "backends/pipelines.h"

#include <algorithm>

#include "passes/legalize/stop_after_faults.h"
#include "passes/passes.h"

namespace kiln {

using namespace passes;
using ir::Module;

namespace {

void add_expansions(Pipeline& pipeline, bool keeps_exponentials, Arithmetic arithmetic) {
  pipeline.per_kernel.insert(
      pipeline.per_kernel.end(),
      {{"expand_math", [=](const Module& module) { return expand_math(module, keeps_exponentials); }},
       {"expand_arithmetic", [=](const Module& module) { return expand_arithmetic(module, arithmetic); }},
       {"fold", fold}});
}

Pass vectorization(const Target& target, bool needs_aligned_buffers) {
  return {"vectorize_accesses",
          [=](const Module& module) { return vectorize_accesses(module, needs_aligned_buffers); },
          target.has(Target::Feature::wide_accesses)};
}

}  // namespace

// Its code watches the status word by itself, since it can return from anywhere.
Pipeline cpu::pipeline(const Target& target, const CompileOptions& options) {
  Pipeline result = common_pipeline(target, options);
  add_expansions(result, target.has(Target::Feature::scalef), Arithmetic::llvm);
  return result;
}

Pipeline ptx::pipeline(const Target& target, const CompileOptions& options) {
  const MatrixUnits units = !target.has(Target::Feature::matrix_units) || options.exact ? MatrixUnits::none
                            : target.has(Target::Feature::warpgroups) ? MatrixUnits::warpgroup
                                                                      : MatrixUnits::warp;
  Pipeline result = common_pipeline(target, options, units);
  add_expansions(result, false, Arithmetic::llvm);
  result.whole_program = {{"stop_after_faults", stop_after_faults}, vectorization(target, true)};
  return result;
}

Pipeline spirv::pipeline(const Target& target, const CompileOptions& options, const DriverBugs& bugs,
                         bool keeps_specials, const std::vector<MatrixShape>& matrices) {
  const bool has_units = target.has(Target::Feature::matrix_units) && !options.exact;
  Pipeline result = common_pipeline(target, options, MatrixUnits::none, bugs.max_unrolled_accesses,
                                    has_units ? matrices : std::vector<MatrixShape>());
  add_expansions(
      result, false,
      target.has(Target::Feature::integer_dot) ? Arithmetic::portable_with_dot4 : Arithmetic::portable);
  // From here on nothing may be folded.
  result.per_kernel.insert(
      result.per_kernel.end(),
      {{"emulate_round", emulate_round, bugs.misrounds_doubles},
       {"expand_for_spirv", [=](const Module& module) { return expand_for_spirv(module, keeps_specials); }}});
  result.whole_program = {{"stop_after_faults", stop_after_faults},
                          {"hide_values", [=](const Module& module) { return hide_values(module, bugs); }},
                          {"watch_loop_budget", watch_loop_budget, bugs.has_loop_budget},
                          // Vulkan counts a vector's alignment from where its buffer is bound.
                          vectorization(target, false)};
  return result;
}

Pipeline pipeline_for(const Target& target, const CompileOptions& options) {
  if (target.kind() == Target::Kind::vulkan) return spirv::pipeline(target, options);
  return target.is_cpu() ? cpu::pipeline(target, options) : ptx::pipeline(target, options);
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names = {"fix_params"};
  for (const Pipeline& pipeline :
       {ptx::pipeline(Target::cuda(), {}), spirv::pipeline(Target::vulkan(), {})}) {
    for (const std::vector<Pass>* passes : {&pipeline.per_kernel, &pipeline.whole_program}) {
      for (const Pass& pass : *passes) {
        if (std::ranges::count(names, pass.name) == 0) names.push_back(pass.name);
      }
    }
  }
  return names;
}

Target target_in(const std::string& arch, const Target& generic) {
  return arch.starts_with(std::string(generic.name()) + ",") ? Target::named(arch) : generic;
}

}  // namespace kiln
