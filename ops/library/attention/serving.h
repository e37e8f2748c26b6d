#pragma once

// A paged cache, and sequences with fewer queries than their batch has room for. Both are views, so the
// kernels and their bits are those of a dense cache.

#include "ops/library/attention/results.h"

namespace kiln::ops::attention {

/// `block_table`, and the caches of [blocks, key_heads, block_size, d] whose blocks it lists.
class Pages {
 public:
  /// `batch` is the axes of `q` ahead of its heads.
  Pages(const OpCall& call, const Dims& batch);

  /// That a row of the table has room for.
  const Expr& keys() const { return keys_; }
  /// As [batch, key_heads, keys, d]. A wrong entry of the table leads to some block of the cache.
  View gathered(const View& cache) const;
  /// Adds the kernel that makes a wrong entry a fault, if a query sees one of its keys.
  void add_check(const OpCall& call, const Problem& p) const;

 private:
  View table_;
  Expr blocks_, block_size_, keys_;
};

/// The same, but that the queries past `query_length` get the results of one that sees no key.
Results with_padding(const Problem& p, Results results);

}  // namespace kiln::ops::attention
