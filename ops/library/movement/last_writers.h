#pragma once

// Which of several assignments to one place is the last. It costs nothing for the places that none goes to.

#include <functional>
#include <optional>

#include <kiln/op.h>

namespace kiln::ops {

class LastWriters {
 public:
  /// Calls `visit` with the place that a position assigns to, below 2^32 - 1, unless it assigns to none.
  using Place = std::function<void(Kernel& k, const Dims& position, const Kernel::LoopBody& visit)>;

  /// Adds the kernel that finds them. Positions that share a place must differ only along `axis`.
  LastWriters(const OpCall& call, const Dims& positions, std::size_t axis, const Place& place);

  /// Of a position that assigns to some place.
  Expr is_last(const Dims& position) const;

 private:
  struct Table {
    Array entries;  ///< A hash table of {place + 1, the last position along the axis}, or zeros.
    Array found;    ///< By position: its entry.
  };

  std::size_t axis_;
  std::optional<Table> table_;
};

}  // namespace kiln::ops
