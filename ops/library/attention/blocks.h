#pragma once

// What the forward and backward kernels share: a workgroup's place, and how queries walk over their keys.

#include <string>

#include "ops/library/attention/key_head.h"
#include "ops/library/attention/tiles.h"

namespace kiln::ops::attention {

struct Span {
  Expr first, count;
};

/// The workgroups of a kernel. Each key head has `lines` to be owned, `parts` times over.
struct Launch {
  Tiling tiling;
  Expr lines;
  std::int64_t width = 0;  ///< Of the widest sums.
  Expr parts = cast(u32, 1);
  Expr runs = true;              ///< Known at launch.
  bool later_is_longer = false;  ///< Of the blocks of lines.
  /// Its steps end at multiples of `invariant_step`. It has one part, or one for each step.
  bool is_invariant = false;
};

/// One workgroup.
struct Place : KeyHead {
  const Launch& launch;
  const Tiles& tiles;
  Expr part;
  Span own;
  /// Whether this invocation is the one to store what there is one of for each line.
  Expr leads;

  /// By slot, with the last own line standing in for any past it.
  std::vector<Expr> slots() const;
  /// Some rows of a head.
  Lines lines(const View& view, const Expr& head, const Span& rows) const;
  /// Cuts `from..to` into steps. `rows`, the tensor's, is never below `to`: it only proves loads to be in
  /// bounds.
  void each_step(const Expr& from, const Expr& to, const Expr& rows,
                 const std::function<void(const Span&)>& visit) const;
  /// Sets cells to -inf unless they are `visible`.
  void hide(const Array& block, const Span& step, const std::function<Expr(const Cell&)>& visible) const;
  /// Applies the soft cap, if there is one, and then tells `chain` its derivative at each cell.
  void cap(const Array& block, const Span& step,
           const std::function<void(const Cell&, const Expr& derivative)>& chain = {}) const;
  /// A variable for each slot.
  std::vector<Var> variables(const std::string& name, double initial) const;
  /// Replaces each by its combination over the invocations that share its line.
  void combine(Combine how, const std::vector<Var>& parts) const;
};

void add_kernel(const OpCall& call, const Problem& p, const std::string& name, const Launch& launch,
                const std::function<void(const Place&)>& body);

/// For a tuning.
std::string problem_of(const Target& target, const Problem& p, const std::string& kernel);
/// The tiling for many own lines.
Tiling block_tiling(const OpCall& call, const Problem& p, const std::string& kernel, const Expr& lines);

/// A workgroup that owns queries.
class QueryBlock {
 public:
  explicit QueryBlock(const Place& place);

  /// {batch, head, token} of an own line, and then `rest`.
  Dims index(const Expr& line, const Dims& rest = {}) const { return at_.index(at_.own.first + line, rest); }
  /// The own lines of a tensor that is shaped like `q`.
  Lines hold(const View& view) const;
  /// Steps through this part of the keys that any own query sees.
  void each_step(const std::function<void(const Span&)>& visit) const;
  Lines fetch(const View& view, const Span& step) const;
  /// Scaled. They become scores by `Place::cap`, and then `mask`.
  Array products(const Lines& keys) const;
  void mask(const Array& block, const Span& step) const;
  /// Calls `visit` once for each own line, in the whole kernel.
  void each_line(const std::function<void(std::size_t slot, const Expr& line)>& visit) const;

 private:
  Expr horizon(const Expr& line) const { return at_.horizon(at_.own.first + line); }
  Expr earliest(const Expr& line) const { return at_.earliest(at_.own.first + line); }

  const Place& at_;
  Lines queries_;
  std::vector<Expr> horizons_, earliest_;  // By slot.
};

/// Raises `peak` to that of a step, and adds a slot to `factors` that brings both sides' terms to it.
void raise_peak(Kernel& k, const Problem& p, const Var& peak, const Expr& of_step, Rescaling& factors);

/// The statistics of a softmax whose terms come a block at a time.
class OnlineSoftmax {
 public:
  explicit OnlineSoftmax(const Place& place);

  /// Replaces each score by exp(score - peak). Returns the factors that bring earlier terms, and these, to
  /// the new peak. For invariance these are taken from the step's own peak.
  Rescaling absorb(const Array& block, const Span& step) const;
  /// Call it after the last block.
  void finish() const { at_.combine(Combine::total, totals); }

  // By slot.
  std::vector<Var> peaks;   ///< The greatest score, but never -inf.
  std::vector<Var> totals;  ///< The sum of the terms. It is 0 only for a query that sees nothing.

 private:
  const Place& at_;
};

}  // namespace kiln::ops::attention
