#pragma once

// Attention in f16 and bf16 on matrix units. The weights and their gradients are rounded to that type, to be
// the left side of the second product.

#include <functional>
#include <string>

#include "ops/library/attention/results.h"

namespace kiln::ops::attention {

// Each adds its kernels and returns true, unless the target or the problem does not suit.
bool forward_on_units(const OpCall& call, const Problem& p, const Results& results, const Expr& runs);
bool backward_on_units(const OpCall& call, const Problem& p, const Gradients& gradients);

/// A workgroup owns some lines, and meets the other side's a step at a time.
struct UnitTiling {
  std::int64_t own, step, warps;

  std::string config() const;
};

/// The usual one of `tilings` among those that `fit`, if the problem suits matrix units.
std::optional<UnitTiling> unit_tiling(const OpCall& call, const Problem& p, const std::string& kernel,
                                      std::vector<UnitTiling> tilings,
                                      const std::function<bool(const UnitTiling&)>& fits);
/// The shared memory of so many lines of `k`, and as many of `v`.
std::int64_t bytes_of_lines(const Problem& p, std::int64_t lines);

/// One workgroup.
class UnitBlock : public KeyHead {
 public:
  using Chain = std::function<void(const Expr& i, const Expr& j, const Expr& derivative)>;

  /// Adds a kernel that has one for each block of `lines` of each key head, the last first.
  static void add_kernel(const OpCall& call, const Problem& p, const std::string& name,
                         const UnitTiling& tiling, const Expr& lines, const Expr& runs,
                         const std::function<void(const UnitBlock&)>& body);

  /// Of a tile or a shared array that has lines of `like`, after the `outer` axes.
  static Dims shape_for(Dims outer, const View& like);
  /// Fills `to` with lines from `from`. Those from `end` on, and its last columns, are 0.
  void fill(const TileOperand& to, const View& view, const Expr& from, const Expr& end,
            const std::function<Dims(const Expr& line)>& index) const;
  void fill_with_keys(const TileOperand& to, const View& view, const Expr& from, const Expr& end) const;
  void fill_with_rows(const TileOperand& to, const View& view) const;

  /// The own lines' dot products with those of a step.
  Array dots(const std::string& name, const TileOperand& own, const TileOperand& others) const;
  /// Scales and caps them, and adds `bias`. `chain` is told the cap's derivative.
  void make_scores(const Array& block, const std::function<Dims(const Expr& i, const Expr& j)>& bias,
                   const Chain& chain = {}) const;
  /// The same where the own lines are rows, with -inf for the keys that a row does not see.
  void make_row_scores(const Array& block, const Expr& first_key, const Chain& chain = {}) const;
  /// The keys that any own row sees.
  std::pair<Expr, Expr> seen_keys() const;

  /// Raises `peaks` to the block's greatest scores, and gives the factors that bring earlier terms to them.
  Array raise_peaks(const Array& peaks, const Array& block) const;
  /// Visits the elements of a tile that are in the own lines, and in the first `width` columns.
  void each_result(const Array& tile, std::int64_t width,
                   const std::function<void(const Expr& i, const Expr& j)>& visit) const;
  void each(const Array& tile, const std::function<void(Expr i, Expr j)>& visit) const;

  UnitTiling tiling;
  Expr first, lines;  ///< The first own line, and the end of all.
  Expr last;          ///< The last own line.

 private:
  UnitBlock(const KeyHead& head, const UnitTiling& chosen, const Expr& first_line, const Expr& all);
};

}  // namespace kiln::ops::attention
