#pragma once

// What attention's kernels give, whichever way they are tiled.

#include <optional>

#include "ops/library/attention/key_head.h"

namespace kiln::ops::attention {

struct Results {
  Sink out;
  std::optional<Sink> unrounded_out, logsumexp;

  void store(Kernel& k, const Dims& at, const Expr& value) const {
    const Expr once = unrounded_out ? k.let("out", value) : value;
    out.store(at, once);
    if (unrounded_out) unrounded_out->store(at, once);
  }
};

inline Expr normalised(const Expr& sum, const Expr& total) { return select(total == 0, 0, sum / total); }

/// P = exp(score - peak) * share. One logsumexp would lose the share beside a peak such as a mask's -1e9.
template <class T>
struct Statistics {
  T peak, share, mean;
};

inline Expr weight(const Problem& p, const Expr& score, const Statistics<Expr>& query) {
  return p.exponential(score - query.peak) * query.share;
}

/// What the forward's results tell of each query.
struct Saved {
  View logsumexp, mean;

  /// Whether the logsumexp of each of these rows can stand for its peak and share. Its rounding error, which
  /// grows with it, is the relative error of the weights.
  Expr is_precise(const KeyHead& at, const Expr& first, const Expr& count) const;
  Statistics<Expr> load(const Problem& p, const Dims& query) const;
};

struct Gradients {
  View grad_out;
  std::optional<Saved> saved;
  Statistics<Array> statistics;  ///< The kernel that owns queries writes them, for the one that owns keys.
  Sink grad_q, grad_k, grad_v;
};

}  // namespace kiln::ops::attention
