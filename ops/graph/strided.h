#pragma once

// Where the elements of a view lie in the memory under it.

#include <compare>
#include <optional>
#include <vector>

#include "ops/core/expr_pool.h"

namespace kiln::detail::graph {

/// An address for each position of a row-major walk. It holds no shape but its own, the one with the fewest
/// axes, so reshaping a tensor leaves it as it is, and equal walks compare equal.
struct Strided {
  ExprIds shape = {};
  ExprIds strides = {};
  ExprId offset = {};

  auto operator<=>(const Strided&) const = default;
};

/// One axis of a view: which of the operand's it walks along, if any, and how.
struct Pick {
  std::optional<std::size_t> axis = {};
  std::int64_t step = 1;
  std::optional<ExprId> start = {};
};

Strided strided(ExprPool& pool, const ExprIds& shape, const ExprIds& strides, ExprId offset);
Strided dense(ExprPool& pool, ExprId size);
ExprIds dense_strides(ExprPool& pool, const ExprIds& shape);

/// The walk's strides under a shape of as many elements, unless that joins axes which it keeps apart.
/// An axis of size 1 gets 0.
std::optional<ExprIds> strides_over(ExprPool& pool, const Strided& walk, const ExprIds& shape);

/// Whether neighbours in the walk are apart in memory, so that a vector of them must be gathered.
bool is_scattered(const ExprPool& pool, const Strided& walk);
/// Whether it is scattered as a transposed matrix is, which a pointwise kernel reads in tiles.
bool is_transposed(const ExprPool& pool, const Strided& walk);
/// Whether each row of a shape of as many elements is a run of neighbours in memory, or repeats one element.
bool keeps_rows(ExprPool& pool, const Strided& walk, const ExprIds& shape);

/// The walk of a view of shape `to`, from that of its operand, of shape `from`.
std::optional<Strided> picked(ExprPool& pool, const Strided& walk, const ExprIds& from, const ExprIds& to,
                              const std::vector<Pick>& picks);

/// If the walk visits each of `size` addresses once, the walk that gives the position of each address.
std::optional<Strided> inverse(ExprPool& pool, const Strided& walk, ExprId size);

/// The walk's addresses at the positions that `order`, which visits each once, gives.
std::optional<Strided> reordered(ExprPool& pool, const Strided& walk, const Strided& order);

}  // namespace kiln::detail::graph
