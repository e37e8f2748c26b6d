#include "backends/cpu/layout.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/exponential.h"

namespace kiln::cpu {

using namespace ir;

namespace {

constexpr unsigned max_parts =
    4;  // Registers to a value. Eight run little faster, and compile three times slower.

Layout rows_of(const Kernel& kernel) {
  constexpr unsigned shortest_row = 4;
  Layout layout;
  while (layout.axis < 2 && kernel.workgroup.at(layout.axis) == 1) ++layout.axis;
  layout.row_length = kernel.workgroup.at(layout.axis);
  layout.flat = layout.row_length < shortest_row && layout.row_length < kernel.invocations();
  if (layout.flat) layout.row_length = kernel.invocations();
  layout.rows = kernel.invocations() / layout.row_length;
  return layout;
}

bool differs_in_strip(const Layout& layout, const Expr& expr) {
  if (layout.invocations() == 1) return false;
  if (expr->op == Op::local_id || expr->op == Op::global_id) return layout.flat || expr->bits == layout.axis;
  if (expr->op == Op::load) return expr->symbol->kind == SymbolKind::private_array;
  if (is_collective(expr->op)) return !layout.is_whole(expr);
  return expr->op == Op::local_index || is_atomic(expr->op);
}

bool differs_in_workgroup(const Kernel& kernel, const Layout& layout, const Expr& expr) {
  if (layout.invocations() == 1) return false;
  if (expr->op == Op::local_id || expr->op == Op::global_id) return kernel.workgroup.at(expr->bits) > 1;
  // In a program with a race, two strips could read different values. Checks rely on every bound being true.
  if (expr->op == Op::load) return expr->symbol->access != BufferAccess::read;
  return differs_in_strip(layout, expr);
}

/// Estimates what a strip asks of the processor, for each register's worth of lanes.
class Demand {
 public:
  Demand(const Kernel& kernel, const Divergence& divergence) : divergence_(divergence) { scan(kernel.body); }

  unsigned held = 0;        ///< Registers that the hungriest innermost loop keeps from trip to trip.
  unsigned operations = 0;  ///< Vector operations in the whole kernel.
  std::uint64_t private_bytes = 0;
  bool sums_lanes =
      false;  ///< Such a loop adds its lanes into one atomic, which costs far more than a spill.

 private:
  /// Returns whether there is a loop under `block`.
  bool scan(const Block& block) {
    bool found = false;
    for (const Stmt& stmt : block) {
      bool nested = false;
      for (const Block& inner : stmt.blocks) nested |= scan(inner);
      if (stmt.is_loop() && !nested && !synchronizes(stmt)) weigh(stmt);
      found = found || nested || stmt.is_loop();
      if (stmt.kind == StmtKind::let && divergence_.varies(*stmt.symbol))
        operations += is_exponential(stmt.value()->op) ? exponential_operations : 1;
      if (stmt.kind == StmtKind::var && stmt.symbol->is_array()) {
        private_bytes += *stmt.symbol->constant_size() * size_of(stmt.symbol->type);
      }
    }
    return found;
  }

  // Integer `let`s are left out: most are indices, which are affine in the lane and stay scalars.
  void weigh(const Stmt& loop) {
    std::unordered_set<const Symbol*> seen;
    unsigned registers = 0;
    walk(loop.blocks[0], [&](const Stmt& stmt) {
      if (stmt.declares()) seen.insert(stmt.symbol.get());
      if (stmt.kind == StmtKind::evaluate && is_float(stmt.value()->type)) {
        const Expr& index = stmt.value()->args[0];
        sums_lanes = sums_lanes || (index->op == Op::ref && !divergence_.varies(*index->symbol));
      }
      walk_exprs(stmt, [&](const Expr& expr) {
        if (expr->op != Op::ref || !divergence_.varies(*expr->symbol) ||
            !seen.insert(expr->symbol.get()).second)
          return;
        if (is_float(expr->type) || expr->symbol->kind == SymbolKind::variable)
          registers += size_of(expr->type) == 8 ? 2 : 1;
      });
    });
    held = std::max(held, registers);
  }

  const Divergence& divergence_;
};

// Several registers to a value hide the latency of a chain of operations, and share out the scalar work.
unsigned choose_width(const Layout& layout, const Demand& demand, const VectorUnit& unit) {
  constexpr unsigned code_budget = 1200;              // Vector instructions: compile time follows them.
  constexpr std::uint64_t private_budget = 24 << 10;  // Leaves a quarter of a small L1 cache.
  unsigned width = std::min(max_parts * unit.lanes, std::bit_ceil(layout.row_length));
  const auto too_wide = [&] {
    const unsigned parts = width / unit.lanes;
    const unsigned slack = demand.sums_lanes ? 4 : 1;
    return (demand.held + 1) * parts > slack * unit.registers ||
           demand.operations * parts > slack * code_budget || demand.private_bytes * width > private_budget ||
           layout.row_length % width != 0;
  };
  while (width > unit.lanes && too_wide()) width /= 2;
  return width;
}

}  // namespace

KernelAnalysis::KernelAnalysis(const Kernel& kernel, const VectorUnit& unit)
    : layout(rows_of(kernel)),
      in_strip(kernel, [&](const Expr& expr) { return differs_in_strip(layout, expr); }),
      in_workgroup(kernel, [&](const Expr& expr) { return differs_in_workgroup(kernel, layout, expr); }) {
  layout.width = choose_width(layout, Demand(kernel, in_strip), unit);
}

}  // namespace kiln::cpu
