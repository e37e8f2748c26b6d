#pragma once

// Where a gradient keeps what the kernel has overwritten.

#include <set>

#include "ir/core/emitter.h"
#include "passes/autodiff/declarations.h"
#include "passes/autodiff/outline.h"

namespace kiln::autodiff {

/// What a first draft of a kernel's reverse turned out to need.
struct Needs {
  std::set<const ir::Stmt*> tapes;  ///< By the read that each is for.
  std::set<std::pair<int, const ir::Stmt*>>
      reads;  ///< Made from the object itself, with the level of the replay.
};

/// A long loop keeps its state at the start of each segment of trips, and has tapes only for one segment.
/// With segments as long as the root of the trips, memory grows as that root, for one more run of the loop.
struct Checkpoints {
  ir::Expr length, count;               ///< Of the segments. The length is a power of two.
  std::vector<ir::SymbolRef> own;       ///< The variables and private arrays to keep.
  std::vector<const ir::Stmt*> stores;  ///< Those whose elements to keep, in shared arrays and buffers.
  Symbols objects;                      ///< Of both.
  Symbols changing;                     ///< As Outline::changing_in.
};

/// A value for each invocation and each combination of some slots.
struct Tape {
  ir::SymbolRef storage;
  std::vector<ir::Expr> extents = {};
  bool is_merged = false;  ///< The slots share one axis, since the rank is limited.
};

class Tapes {
 public:
  Tapes(const Outline& outline, Declarations& declarations)
      : outline_(outline), declarations_(declarations) {}

  /// An atom that bounds the loop's trips.
  ir::Expr trips(const ir::Stmt& loop);
  /// Emits the test that a trip is within that, where the bound is only the param `max_trips`.
  void check_trip(ir::Emitter& out, const ir::Stmt& loop, const ir::Expr& trip);

  /// Nothing, if the loop is short or has no tape of its level, or if its state cannot be kept.
  std::optional<Checkpoints> plan_checkpoints(const ir::Stmt& loop, const Needs& needs);

  /// A variable, a private array or a scratch buffer, as the extents allow.
  Tape declare(ir::Emitter& out, const std::string& name, DType type, const std::vector<ir::Expr>& extents);
  void write(ir::Emitter& out, const Tape& tape, const std::vector<ir::Expr>& slots,
             const ir::Expr& value) const;
  ir::Expr read(ir::Emitter& out, const Tape& tape, const std::vector<ir::Expr>& slots) const;

 private:
  std::vector<ir::Expr> indices(const Tape& tape, const std::vector<ir::Expr>& slots) const;
  /// The axes of the grid that may have several workgroups, z first.
  std::vector<unsigned> grid_axes() const;

  const Outline& outline_;
  Declarations& declarations_;
  std::uint64_t private_elements_ = 0;
};

}  // namespace kiln::autodiff
