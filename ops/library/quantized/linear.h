#pragma once

// `quantized_linear`'s product, and its tilings. Each takes the first `count` vectors, which may be none.

#include <optional>
#include <string>

#include "ops/library/quantized/operands.h"

namespace kiln::ops::quantized {

struct Linear {
  const OpCall& call;
  const Blocks& weight;
  View input;  ///< [vectors, runs, 32]
  Sink out;    ///< [vectors, rows]
  std::optional<QuantizedInput> quantized = {};

  const Expr& vectors() const { return out.shape()[0]; }
  /// For a tuning.
  std::string problem(const std::string& tiling = {}) const;
};

/// For a few vectors of floats, from the blocks as they are. Invocations share a row, and add up at the end.
void multiply_along_rows(const Linear& p, const Expr& count);

/// How many rows `multiply_packed` wants side by side.
std::int64_t packed_lanes(const Target& target);
/// An invocation has rows of its own. It adds their terms in order, unless it is on a GPU, with few vectors,
/// and need not be invariant.
void multiply_packed(const Linear& p, const PackedWeights& packed, const Expr& count, bool are_few);

/// Whether the next can be used.
bool suits_matrix_units(const Linear& p);
void multiply_on_units(const Linear& p, const Expr& count);

}  // namespace kiln::ops::quantized
