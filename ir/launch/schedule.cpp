// The part of ir/launch/plan.h that follows from the params.

#include <algorithm>
#include <cstring>

#include "ir/eval/arithmetic.h"
#include "ir/launch/plan.h"
#include "ir/support/round_up.h"

namespace kiln::ir {

namespace {

void lay_out_buffers(const Plan& plan, const Sizes& sizes, Schedule& schedule) {
  const auto bytes_of = [&](const Symbol& buffer) {
    return sizes.arrays.at(&buffer).elements * size_of(buffer.type);
  };
  for (const SymbolRef& buffer : plan.buffers)
    schedule.buffer_bytes.push_back(buffer->access == BufferAccess::scratch ? 0 : bytes_of(*buffer));
  schedule.scratch_offsets.resize(plan.buffers.size());
  for (const ScratchSlot& slot : plan.scratch_slots) {
    std::uint64_t largest = 0;
    for (const std::uint32_t binding : slot) {
      schedule.buffer_bytes[binding] = bytes_of(*plan.buffers[binding]);
      schedule.scratch_offsets[binding] = schedule.scratch_bytes;
      largest = std::max(largest, schedule.buffer_bytes[binding]);
    }
    schedule.scratch_bytes += round_up(largest, scratch_alignment);
  }
}

Scalar value_of(const Expr& uniform, const Sizes& sizes) {
  if (uniform->symbol) return sizes.uniforms.at(uniform->symbol.get());
  if (const std::optional<Scalar> number = as_constant(uniform)) return *number;
  std::unordered_map<const Node*, Scalar> values;
  for (const Expr& node : post_order(uniform)) {
    std::vector<Scalar> operands;
    for (const Expr& arg : node->args) operands.push_back(values.at(arg.get()));
    values.emplace(node.get(),
                   operands.empty() ? value_of(node, sizes) : compute(node->op, node->type, operands));
  }
  return values.at(uniform.get());
}

std::vector<std::byte> uniform_block(const KernelPlan& kernel, const Dispatch& dispatch, const Sizes& sizes) {
  std::vector<std::byte> block(kernel.uniform_bytes);
  for (std::size_t i = 0; i < kernel.uniforms.size(); ++i) {
    const Scalar value = value_of(dispatch.uniforms[i], sizes);
    const std::uint64_t bits = value.bits();
    std::memcpy(&block[kernel.uniforms[i].offset], &bits, size_of(value.type()));
  }
  return block;
}

}  // namespace

Schedule make_schedule(const Plan& plan, const Sizes& sizes) {
  Schedule schedule;
  lay_out_buffers(plan, sizes, schedule);
  auto fill = plan.fills.begin();
  const auto fill_before = [&](std::size_t dispatch) {
    for (; fill != plan.fills.end() && fill->before <= dispatch; ++fill) {
      if (schedule.buffer_bytes[fill->binding] == 0) continue;
      schedule.steps.push_back({Step::Kind::fill, fill->binding, fill->value, {}, {}, {}});
    }
  };
  fill_before(0);
  for (std::size_t i = 0; i < plan.dispatches.size(); ++i) {
    fill_before(i);
    if (std::ranges::count(sizes.groups.at(i), 0U) > 0) continue;
    const Dispatch& dispatch = plan.dispatches[i];
    schedule.steps.push_back({Step::Kind::dispatch,
                              dispatch.kernel,
                              {},
                              sizes.groups[i],
                              uniform_block(plan.kernels[dispatch.kernel], dispatch, sizes),
                              dispatch.buffers});
  }
  return schedule;
}

}  // namespace kiln::ir
