#include "backends/cpu/frame.h"

#include <bit>

#include "ir/core/work.h"
#include "passes/support/helpers.h"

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

bool Frame::may_copy(std::span<const ir::Stmt> statements) {
  constexpr std::size_t most = 1000;
  for (const ir::Stmt& stmt : statements) {
    if (copied_statements_ > most) break;
    ++copied_statements_;
    for (const ir::Block& block : stmt.blocks) copied_statements_ += ir::count_statements(block);
  }
  return copied_statements_ <= most;
}

bool Frame::ends_by_data(const ir::Stmt& loop) {
  if (!from_data_) from_data_.emplace(kernel, passes::is_access);
  return from_data_->diverges(loop);
}

void Frame::return_after_fault() { b.return_if(b.compare(Compare::ne, b.poll(status), b.constant(0U))); }

void Frame::before_workgroup() {
  b.return_if(b.compare(Compare::eq, b.poll(status), b.constant(cancelled_status)));
}

void Frame::before_loop(const ir::Stmt& loop) {
  if (loop.kind == ir::StmtKind::for_ && data_loops_.contains(&loop)) return_after_fault();
}

void Frame::before_trip(const ir::Stmt& loop) {
  constexpr double brief = 1e6;
  const ir::Block& body = loop.blocks[0];
  if (data_loops_.contains(&loop) && (loop.kind == ir::StmtKind::while_ || trailing_break(body)))
    return return_after_fault();
  // An innermost loop over 32 bits ends within seconds by itself, and is left at full speed.
  bool may_be_endless = loop.symbol && size_of(loop.symbol->type) == 8;
  ir::walk(body, [&](const ir::Stmt& stmt) {
    may_be_endless |= stmt.kind == ir::StmtKind::for_ && !passes::constant_trips(stmt.exprs);
  });
  if (may_be_endless || ir::estimate_work(body) > brief) before_workgroup();
}

}  // namespace kiln::cpu
