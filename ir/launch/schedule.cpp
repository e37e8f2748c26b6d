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
  return Scheduler(*this).evaluate(sizes.values);
}

Scheduler::Scheduler(const SymbolicSchedule& symbolic)
    : scratch_bytes_(symbolic.sizing.formulas.position_of(symbolic.scratch_bytes)) {
  const auto position = [&](const Expr& expr) { return symbolic.sizing.formulas.position_of(expr); };
  for (const auto& [bytes, offset] : symbolic.buffers)
    buffers_.emplace_back(position(bytes), position(offset));
  for (const auto& [fill, dispatch, groups] : symbolic.steps) {
    if (fill != nullptr) {
      sources_.push_back({{Step::Kind::fill, fill->binding, fill->value, {}, {}, {}}});
      continue;
    }
    const KernelPlan& kernel = symbolic.plan.kernels[dispatch->kernel];
    const auto number = static_cast<std::uint32_t>(dispatch - symbolic.plan.dispatches.data());
    std::vector<std::byte> block(kernel.uniform_bytes);
    sources_.push_back(
        {{Step::Kind::dispatch, dispatch->kernel, {}, {}, std::move(block), dispatch->buffers, number},
         {position(groups[0]), position(groups[1]), position(groups[2])}});
    for (std::size_t i = 0; i < kernel.uniforms.size(); ++i) {
      const auto& [symbol, offset] = kernel.uniforms[i];
      sources_.back().uniforms.push_back({position(dispatch->uniforms[i]), offset, size_of(symbol->type)});
    }
  }
  schedule_.buffer_bytes.resize(buffers_.size());
  schedule_.scratch_offsets.resize(buffers_.size());
  schedule_.steps.reserve(sources_.size());
  homes_.reserve(sources_.size());
}

const Schedule& Scheduler::evaluate(const std::vector<Scalar>& values) {
  schedule_.scratch_bytes = values[scratch_bytes_].bits();
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    schedule_.buffer_bytes[i] = values[buffers_[i].first].bits();
    schedule_.scratch_offsets[i] = values[buffers_[i].second].bits();
  }
  for (std::size_t i = 0; i < homes_.size(); ++i) sources_[homes_[i]].step = std::move(schedule_.steps[i]);
  schedule_.steps.clear();
  homes_.clear();
  for (std::size_t home = 0; home < sources_.size(); ++home) {
    auto& [step, groups, uniforms] = sources_[home];
    if (step.kind == Step::Kind::fill) {
      if (schedule_.buffer_bytes[step.index] == 0) continue;
    } else {
      for (std::size_t axis = 0; axis < 3; ++axis)
        step.groups[axis] = static_cast<std::uint32_t>(values[groups[axis]].bits());
      if (std::ranges::count(step.groups, 0U) > 0) continue;
    }
    for (const Uniform& uniform : uniforms) {
      const std::uint64_t bits = values[uniform.value].bits();
      std::memcpy(&step.uniforms[uniform.offset], &bits, uniform.bytes);
    }
    schedule_.steps.push_back(std::move(step));
    homes_.push_back(home);
  }
  return schedule_;
}

}  // namespace kiln::ir
