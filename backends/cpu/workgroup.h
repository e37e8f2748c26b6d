#pragma once

#include "backends/cpu/frame.h"

namespace kiln::cpu {

/// Writes the code that runs one whole workgroup.
///
/// The kernel is split where it synchronises. Each part is a loop over the strips, and only the values that
/// a later part uses are kept in memory.
void emit_workgroup(Frame& frame);

}  // namespace kiln::cpu
