#include "backends/cpu/frame.h"

#include <bit>

namespace kiln::cpu {

Storage Frame::allocate(std::uint64_t bytes, unsigned parts) {
  constexpr std::uint64_t line = 64;
  constexpr std::uint64_t stack_budget = 64 << 10;
  const auto whole_lines = [](std::uint64_t size) { return (size + line - 1) / line * line; };
  const std::uint64_t part = bytes < line ? std::bit_ceil(bytes) : whole_lines(bytes);
  const std::uint64_t total = whole_lines(part * parts);
  const std::uint64_t stride = parts > 1 ? part : 0;
  // Separate stack objects are known not to alias, and one that is never indexed becomes a register.
  if (stack_bytes_ + total <= stack_budget) {
    stack_bytes_ += total;
    return {b.stack(b.integer(8), part * parts, line), 0, stride};
  }
  facts.workspace_bytes += total;
  return {workspace, facts.workspace_bytes - total, stride};
}

Value Frame::address(const Storage& storage, Value part) {
  const Value start = b.offset(storage.base, b.integer(8), static_cast<std::int64_t>(storage.start));
  if (!part || storage.stride == 0) return start;
  return b.offset(start, b.integer(8),
                  b.mul(b.resize(part, b.integer(64)), static_cast<std::int64_t>(storage.stride)));
}

}  // namespace kiln::cpu
