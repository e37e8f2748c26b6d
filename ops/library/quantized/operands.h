#pragma once

// The two sides of a quantised product, as its kernels want them. Each constructor adds the kernel that makes
// one.

#include <optional>

#include "ops/library/quantized/blocks.h"

namespace kiln::ops::quantized {

/// The same bits as the blocks have, with a group of rows side by side, so that each of a row's words is one
/// lane of a vector. Nothing depends on the launch but `groups`, so constant weights are packed once.
class PackedWeights {
 public:
  PackedWeights(const OpCall& call, const Blocks& blocks, std::int64_t lanes, const Expr& groups);

  /// Digits `4 * which` to `4 * which + 3` of a run, as the bytes of a u32.
  Expr word(const Expr& group, const Expr& lane, const Expr& run, const Expr& which) const;
  Factors factors(const Expr& group, const Expr& lane, const Expr& run) const;

 private:
  const Format& format_;
  Array planes_, headers_;
  std::optional<Array> multipliers_;
};

/// Each run of each vector as signed bytes, in steps of 1/127 of its largest magnitude.
class QuantizedInput {
 public:
  /// `input` is [vectors, runs, 32].
  QuantizedInput(const OpCall& call, const View& input, const Format& format);

  Expr word(const Expr& vector, const Expr& run, const Expr& which) const {
    return records_(run, vector, which);
  }
  Expr step(const Expr& vector, const Expr& run) const;
  /// What the weights' zero or offset adds. With an offset it is the sum of the run's values, as an f32.
  /// Otherwise it is the i32 to start a dot product from, for each part of the run that has a scale.
  Expr correction(const Expr& vector, const Expr& run, const Expr& part) const;

 private:
  const Format& format_;
  Array records_;  ///< [runs, vectors, the words and then the rest]
};

}  // namespace kiln::ops::quantized
