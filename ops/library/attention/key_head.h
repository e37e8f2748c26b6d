#pragma once

#include "ops/library/attention/problem.h"

namespace kiln::ops::attention {

/// One sequence's key head, and which of its keys each query sees. Its *rows* are its queries, with the heads
/// that share it interleaved, token by token.
struct KeyHead {
  KeyHead(Kernel& kernel, const Problem& problem, const Expr& sequence, Expr head);

  /// {batch, head, token} of a row, and then `rest`.
  Dims index(const Expr& row, const Dims& rest = {}) const;
  /// A row sees the keys below this.
  Expr horizon(const Expr& row) const;
  /// And none below this.
  Expr earliest(const Expr& row) const;
  /// The horizon of the last of some rows, or the earliest key of the first if all of them are padding.
  Expr end_of_keys(const Expr& first_row, const Expr& last_row) const;
  /// The first token that sees a key which is in use.
  Expr first_seeing(const Expr& key) const;
  /// The first whose window has left that key behind.
  Expr past_seeing(const Expr& key) const;

  Kernel& k;
  const Problem& p;
  Expr batch, key_head;
  Expr used;   ///< The keys in use.
  Expr asked;  ///< The tokens in use. The rest are padding, whose results are replaced.
};

/// The least finite number.
double lowest(DType type);

}  // namespace kiln::ops::attention
