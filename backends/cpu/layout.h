#pragma once

#include <cstdint>

#include "backends/cpu/divergence.h"
#include "ir/core/module.h"

namespace kiln::cpu {

/// What the processor's vector unit offers.
struct VectorUnit {
  unsigned lanes = 4;  ///< Of 32 bits, in one register.
  unsigned registers = 16;
  /// The smallest element, in bytes, that it can load and store under a mask; more than 8 for none.
  unsigned min_masked_bytes = 16;
  bool has_fast_gathers = false;  ///< Whether its instruction beats a load for each lane.

  bool has_mask_registers() const { return min_masked_bytes == 1; }
};

/// How a workgroup is cut into strips: runs of invocations that execute as the lanes of one vector.
///
/// A row is the invocations along the first axis that has more than one, and no strip crosses from one row to
/// the next, so the other ids are the same in all its lanes. Where rows are too short for that, the whole
/// workgroup is one row (`flat`).
struct Layout {
  unsigned width = 1;  ///< Lanes in a strip, a power of two. It is 1 only for a workgroup of 1.
  unsigned axis = 0;
  bool flat = false;
  unsigned row_length = 1;
  unsigned rows = 1;

  unsigned invocations() const { return row_length * rows; }
  unsigned strips_per_row() const { return (row_length + width - 1) / width; }
  unsigned strips() const { return strips_per_row() * rows; }
  bool has_partial_strips() const { return row_length % width != 0; }
  /// Whether a collective gives one result to the whole workgroup.
  bool is_whole(const ir::Expr& collective) const {
    return collective->bits == 0 || collective->bits == invocations();
  }
};

/// A kernel's layout, with what differs between the lanes of a strip and between the strips.
struct KernelAnalysis {
  KernelAnalysis(const ir::Kernel& kernel, const VectorUnit& unit);

  Layout layout;
  Divergence in_strip;
  Divergence in_workgroup;
};

}  // namespace kiln::cpu
