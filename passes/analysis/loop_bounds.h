#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/core/module.h"

namespace kiln::passes {

/// Interval arithmetic whose bounds are expressions: for a comparison inside a loop, it builds a test that
/// can be made before the loop, and that implies the comparison on every trip.
class LoopBounds {
 public:
  explicit LoopBounds(const ir::Stmt& loop);

  /// The `let` of that name in the loop, or null.
  const ir::Stmt* definition(const ir::Expr& atom) const;
  /// Whether the loop does not change this atom.
  bool is_invariant(const ir::Expr& atom) { return static_cast<bool>(invariant(atom, 0)); }
  /// The test, as a graph over symbols from outside the loop; null if none can be made.
  ir::Expr sufficient(const ir::Expr& condition);

 private:
  /// While `valid` (null is true) holds, the value is congruent, modulo its width, to an integer from `lo` to
  /// `hi`. Both are i64, and below 2^bits in magnitude.
  struct Bounds {
    ir::Expr lo;
    ir::Expr hi;
    int bits = 0;
    ir::Expr valid = {};
    bool settled = false;  ///< The integer is the value itself, and lies in [0, 2^31).
  };
  using Maybe = std::optional<Bounds>;

  /// The atom's value as a graph that needs nothing from inside the loop, or null.
  ir::Expr invariant(const ir::Expr& atom, int depth);
  Maybe bounds(const ir::Expr& atom, int depth);
  Maybe counter_bounds(const ir::Stmt& loop, int depth);
  Maybe operation_bounds(const ir::Expr& value, int depth);
  static Bounds point(const ir::Expr& value);
  static Bounds settle(Bounds bounds);

  std::unordered_map<const ir::Symbol*, const ir::Stmt*> declared_;
  std::unordered_map<const ir::Symbol*, ir::Expr> invariants_;
  std::unordered_map<const ir::Symbol*, Maybe> bounds_;
};

}  // namespace kiln::passes
