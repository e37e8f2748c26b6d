#pragma once

#include "ops/tiling/rows/rows.h"

namespace kiln::ops {

/// The exponentials of a row, scaled so that the greatest is 1.
struct Exponentials {
  Line shift;
  Line shifted;
  Line terms;
  Line total;

  explicit Exponentials(const Line& x) : Exponentials(x, row_max(x)) {}
  Exponentials(const Line& x, const Line& by)
      : shift(by), shifted(x - by), terms(exp(shifted)), total(row_sum(terms)) {}

  Line probability() const { return terms * (1 / total); }
};

}  // namespace kiln::ops
