#include "ir/launch/schedule.h"

#include <algorithm>
#include <cstring>

#include "ir/core/operators.h"

namespace kiln::ir {

SymbolicSchedule::SymbolicSchedule(const Module& module, const Plan& source) : plan(source), sizing(module) {
  Formulas& formulas = sizing.formulas;
  const Expr none = formulas.add(constant(u64, 0));
  const auto bytes_of = [&](const SymbolRef& buffer) {
    return formulas.add(sizing.arrays.at(buffer.get()).elements * size_of(buffer->type));
  };
  for (const SymbolRef& buffer : plan.buffers)
    buffers.push_back({buffer->access == BufferAccess::scratch ? none : bytes_of(buffer), none});
  scratch_bytes = none;
  for (const ScratchSlot& slot : plan.scratch_slots) {
    Expr largest = none;
    for (const std::uint32_t binding : slot) {
      buffers[binding] = {bytes_of(plan.buffers[binding]), scratch_bytes};
      largest = formulas.add(max(buffers[binding].bytes, largest));
    }
    scratch_bytes =
        formulas.add(scratch_bytes + ((largest + (scratch_alignment - 1)) & ~(scratch_alignment - 1)));
  }
  auto fill = plan.fills.begin();
  for (std::size_t i = 0; i <= plan.dispatches.size(); ++i) {
    for (; fill != plan.fills.end() && fill->before <= i; ++fill) steps.push_back({&*fill});
    if (i == plan.dispatches.size()) break;
    steps.push_back({nullptr, &plan.dispatches[i], sizing.groups[i]});
    for (const Expr& uniform : plan.dispatches[i].uniforms) formulas.add(uniform);
  }
}

Schedule SymbolicSchedule::evaluate(const Sizes& sizes) const {
  const auto bits = [&](const Expr& expr) { return sizes.values[sizing.formulas.position_of(expr)].bits(); };
  Schedule schedule{{}, {}, bits(scratch_bytes), {}};
  for (const auto& [bytes, offset] : buffers) {
    schedule.buffer_bytes.push_back(bits(bytes));
    schedule.scratch_offsets.push_back(bits(offset));
  }
  auto groups = sizes.groups.begin();
  for (const Step& step : steps) {
    if (step.fill != nullptr) {
      if (schedule.buffer_bytes[step.fill->binding] > 0)
        schedule.steps.push_back({ir::Step::Kind::fill, step.fill->binding, step.fill->value, {}, {}, {}});
      continue;
    }
    const std::array<std::uint32_t, 3> grid = *groups++;
    if (std::ranges::count(grid, 0U) > 0) continue;
    const KernelPlan& kernel = plan.kernels[step.dispatch->kernel];
    std::vector<std::byte> block(kernel.uniform_bytes);
    for (std::size_t i = 0; i < kernel.uniforms.size(); ++i) {
      const std::uint64_t value = bits(step.dispatch->uniforms[i]);
      std::memcpy(&block[kernel.uniforms[i].offset], &value, size_of(kernel.uniforms[i].symbol->type));
    }
    schedule.steps.push_back({ir::Step::Kind::dispatch,
                              step.dispatch->kernel,
                              {},
                              grid,
                              std::move(block),
                              step.dispatch->buffers,
                              static_cast<std::uint32_t>(step.dispatch - plan.dispatches.data())});
  }
  return schedule;
}

}  // namespace kiln::ir
