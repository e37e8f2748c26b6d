#pragma once

// Layers repeat, and copying a step's kernels is far cheaper than emitting its op again.

#include <cstddef>
#include <span>
#include <unordered_map>

#include "ir/core/module.h"

namespace kiln::detail::graph {

/// A step that does what an earlier one does, on other buffers. Kernels are counted without any copies.
struct Repeat {
  std::size_t place = 0;           ///< The kernel that its own go ahead of.
  std::size_t first = 0, end = 0;  ///< The earlier step's kernels.
  ir::Span where = {};
  /// By the earlier step's buffer. It gets scratch buffers of its own for any others.
  std::unordered_map<const ir::Symbol*, ir::SymbolRef> buffers = {};
};

/// The repeats must be in the order of their places. A copy shares its local symbols with its original.
ir::Module with_repeats(const ir::Module& module, std::span<const Repeat> repeats);

}  // namespace kiln::detail::graph
