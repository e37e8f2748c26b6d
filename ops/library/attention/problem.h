#pragma once

// Attention's operands, checked and brought to rank 4.

#include <cstdint>
#include <numbers>
#include <optional>

#include <kiln/registry.h>

namespace kiln::ops::attention {

struct Problem {
  DType type;  ///< To compute in.
  Expr batch, heads, key_heads;
  Expr group;  ///< Query heads to a key head.
  Expr queries, keys;
  Expr rows;  ///< The queries of one key head.
  std::int64_t depth, value_depth;
  View q, k, v;
  /// [batch, heads, queries, keys]: what the mask adds to the scores.
  std::optional<View> bias;
  bool bias_differs_by_query;      ///< Among the queries of one key head.
  std::optional<View> key_length;  ///< [batch]
  bool causal;
  std::optional<std::uint32_t> window = {};  ///< The most keys that a query sees.
  std::optional<double> softcap = {};
  std::optional<View> query_length = {};  ///< [batch]
  double scale;
  /// The part of `scale` that is left out of the scores, for `exponential` to apply at no cost.
  double late_scale = 1;

  /// What the dot products are multiplied by. A soft cap divides them first.
  double early_scale() const { return scale / softcap.value_or(late_scale); }
  /// The softmax's term for a score, less the peak.
  Expr exponential(const Expr& difference) const {
    return exp2(difference * (late_scale * std::numbers::log2e));
  }
  Expr logsumexp(const Expr& peak, const Expr& total) const { return peak * late_scale + log(total); }

  /// The shape of an operand with a row for each query.
  Dims by_query(std::int64_t width) const { return {batch, heads, queries, cast(u32, width)}; }
};

Problem checked_problem(const OpCall& call);

/// The types that `attention` gives.
TensorType out_type(const OpCall& call);
TensorType logsumexp_type(const OpCall& call);

void emit_forward(OpCall& call);
void emit_backward(OpCall& call);

}  // namespace kiln::ops::attention
