#pragma once

// Sums at indices that may repeat. Each total takes its terms in the order of their positions, with no
// atomics; but see Crowds in scatter.cpp.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <kiln/op.h>

namespace kiln::ops {

/// An input that holds positions along an axis.
struct Indices {
  View view;
  std::string label;  ///< What a fault calls it: "gather: an element of `index`".

  /// The element as a u32. One that is not below `size` is a fault.
  Expr load(Kernel& k, const Dims& at, const Expr& size) const;
};

struct Scatter {
  std::optional<View> initial;  ///< Otherwise zeros.
  Indices index;
  View terms;
  Sink out;
  std::optional<std::int64_t> skipped = {};  ///< An index whose terms are left out.
};

/// out[o, index[j], i] += terms[o, j, i]
void scatter_slices(const OpCall& call, const Scatter& scatter);

/// Each position of `index` adds its term where its own index along `axis` is replaced by its element.
/// All have one rank, of at least 1, and `index` may be the smallest.
void scatter_elements(const OpCall& call, const Scatter& scatter, std::size_t axis);

/// The first elements along each axis, as [outer, length, inner].
View corner(const View& view, const Dims& shape, std::size_t axis);
Sink corner(const Sink& sink, const Dims& shape, std::size_t axis);

}  // namespace kiln::ops
