#pragma once

// What the gated delta rule's kernels share.

#include <cstdint>

#include <kiln/registry.h>

namespace kiln::ops::delta {

/// The inputs, with their leading axes merged into one of heads.
struct Operands {
  Expr heads, tokens;
  std::uint32_t dk;
  Expr dv;
  View q, k, v, beta, log_decay, initial;
  double query_scale;

  /// For a tuning.
  std::string problem(const OpCall& call) const;
};

Operands checked_operands(const OpCall& call);

/// For kernels that keep each column of the state in private arrays. `sharing` invocations along x hold one,
/// and take its rows in turn. A row's place in the array is its slot.
struct ColumnTiling {
  ColumnTiling(const Operands& op, const Target& target, std::uint32_t sharing = 1);

  Expr row_of(const Kernel& k, const Expr& slot) const {
    return parts == 1 ? slot : slot * parts + k.local_id.x;
  }

  /// Visits each slot that has a row.
  void each_row(Kernel& k, const Kernel::LoopBody& visit) const;
  using Product = std::pair<Expr, Expr>;
  /// The same, and gives the `count` sums, over the whole column, of the products that `terms` returns.
  Dims sum_rows(Kernel& k, std::size_t count,
                const std::function<std::vector<Product>(const Expr&)>& terms) const;

  std::uint32_t rows, parts, slots;
  std::uint32_t columns = 0;   ///< To a workgroup.
  std::uint32_t unrolled = 2;  ///< Slots to a trip of the inner loop.
  std::uint32_t chains = 1;    ///< Partial sums, which take the rows in turn. It divides `unrolled`.
};

/// The forward pass. `out` has the shape of `op.v`, and `state` that of `op.initial`.
void emit_for_gpu(const OpCall& call, const Operands& op, const Sink& out, const Sink& state);
void emit_backward(OpCall& call);

}  // namespace kiln::ops::delta
