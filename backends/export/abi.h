#pragma once

// The layout of an exported header's types, for the object code that reads them. It is frozen.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/launch/plan.h"

namespace kiln::exporting {

inline constexpr int format_version = 1;

/// A dispatch's constants are this, and then its uniform block.
struct ConstantsHeader {
  std::array<std::uint32_t, 3> first_group;
  std::array<std::uint32_t, 3> groups;
  std::uint32_t streams;  ///< 0 on a GPU.
  std::uint32_t padding;
};

inline std::uint32_t constant_bytes(const ir::KernelPlan& kernel) {
  return static_cast<std::uint32_t>(sizeof(ConstantsHeader)) + kernel.uniform_bytes;
}

/// kiln_export_span
struct SpanLayout {
  std::uint64_t bytes;
  std::uint64_t offset;
};

/// kiln_export_step, where pointers have 64 bits.
struct StepLayout {
  static constexpr std::uint32_t fill_kind = 0;

  std::uint64_t name;
  std::uint32_t kind;
  std::uint32_t kernel;
  std::array<std::uint32_t, 3> groups;
  std::uint32_t constants;
  std::uint64_t buffers;
  std::uint64_t count;
  std::uint64_t pattern;
  std::uint32_t pattern_bytes;
  std::uint32_t buffer;
};

/// NAME_plan. C has no empty arrays.
struct PlanLayout {
  explicit PlanLayout(const ir::Plan& plan)
      : buffer_slots(std::max<std::size_t>(plan.buffers.size(), 1)),
        step_slots(std::max<std::size_t>(plan.fills.size() + plan.dispatches.size(), 1)) {}

  static constexpr std::size_t error = 0;
  static constexpr std::size_t step_count = 4;
  static constexpr std::size_t scratch_bytes = 8;
  static constexpr std::size_t buffers = 16;
  std::size_t steps() const { return buffers + buffer_slots * sizeof(SpanLayout); }
  std::size_t constants() const { return steps() + step_slots * sizeof(StepLayout); }

  std::size_t buffer_slots;
  std::size_t step_slots;
};

}  // namespace kiln::exporting
