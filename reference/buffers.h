#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ir/binding.h"

namespace kiln::reference {

struct Buffer {
  Tensor tensor;
  bool starts_written = false;
  /// A Shadow for each element; empty for a `read` buffer.
  std::vector<std::uint64_t> shadow = {};
};

using Buffers = std::unordered_map<const ir::Symbol*, Buffer>;

/// The memory for one run. Only `read` buffers share the caller's.
Buffers make_buffers(const ir::Module& module, const ir::Binding& binding);

/// Throws `unwritten-output` unless every `write` buffer is complete.
void check_outputs(const ir::Module& module, const Buffers& buffers);

}  // namespace kiln::reference
