#include "ir/launch/buffer_memory.h"

#include <algorithm>

namespace kiln::ir {

std::vector<std::size_t> buffer_alignments(const Plan& plan) {
  std::vector<std::size_t> alignments(plan.buffers.size(), 1);
  for (const Decl& decl : plan.module().decls) {
    if (!decl.symbol || !decl.symbol->is_array()) continue;
    std::size_t& alignment = alignments[plan.binding_of(*decl.symbol)];
    alignment = std::max(alignment, size_of(decl.symbol->type));
  }
  return alignments;
}

std::uint64_t repeated_bits(Scalar value) {
  std::uint64_t pattern = value.bits();
  for (std::size_t bytes = size_of(value.type()); bytes < 8; bytes *= 2) pattern |= pattern << (8 * bytes);
  return pattern;
}

}  // namespace kiln::ir
