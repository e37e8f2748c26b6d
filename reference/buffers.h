#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "ir/runtime/binding.h"

namespace kiln::reference {

struct Buffer {
  Tensor tensor;
  /// A Shadow for each element; none for a `read` buffer. The pages of a large one cost nothing until they
  /// are used.
  std::optional<Tensor> shadow = {};
  std::uint64_t written = 0;  ///< So many elements, from the first, are known to have been written.

  bool is_complete() const { return written == tensor.size(); }
  /// Brings `written` up to date, between kernels. Over a whole run this looks at each element about once.
  void count_written();
};

using Buffers = std::unordered_map<const ir::Symbol*, Buffer>;

/// The memory for one run. Only `read` buffers share the caller's.
Buffers make_buffers(const ir::Module& module, const ir::Binding& binding);

/// Throws `unwritten-output` unless every `write` buffer is complete.
void check_outputs(const ir::Module& module, Buffers& buffers);

}  // namespace kiln::reference
