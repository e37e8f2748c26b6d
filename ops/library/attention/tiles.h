#pragma once

// How a workgroup multiplies. It owns some lines (queries, or keys), and meets the other side's lines a step
// at a time. The algorithms are written once over this interface, and each kind of machine implements it.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include <kiln/op.h>

#include "ops/core/shapes.h"

namespace kiln::ops::attention {

using Reader = std::function<Expr(const Expr& line, const Expr& column)>;

/// Some rows of a matrix, in the type to compute in.
struct Lines {
  Expr count;  ///< At least 1.
  std::int64_t width = 0;
  Reader load;
  bool is_plain = false;  ///< A load is one instruction, so copying the lines would gain nothing.
};

/// An element of a block, which has one for each pair of an own line and a line of the step.
struct Cell {
  std::size_t slot;  ///< Which of this invocation's own lines.
  Expr other;
  Dims at;  ///< Its indices in the block's array.
};

/// A row of `width` sums for each own line.
struct Sums {
  Array values;
  std::int64_t width;
};

/// How a step's sums join those of the steps before. Each factor is by slot, or empty for 1.
struct Rescaling {
  std::vector<Expr> keep = {};
  std::vector<Expr> weight = {};  ///< Only for invariance.

  Expr joined(std::size_t slot, const Expr& old, const Expr& added) const {
    if (keep.empty()) return old + added;
    return fma(old, keep[slot], weight.empty() ? added : added * weight[slot]);
  }
};

enum class Combine : std::uint8_t { greatest, total };

/// All of a workgroup must make each call.
class Tiles {
 public:
  using Finish = std::function<Expr(std::size_t slot, const Expr& sum)>;
  using Put = std::function<void(const Expr& line, const Expr& column, const Expr& value)>;

  Tiles() = default;
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  virtual ~Tiles() = default;

  /// The own lines that this invocation has cells of, by slot. Some may be past the last.
  virtual std::vector<Expr> slots() const = 0;
  /// True in one of the invocations that share a line.
  virtual Expr leads() const = 0;
  /// Combines each slot's value over the invocations that share its line.
  virtual std::vector<Expr> combine(Combine how, const std::vector<Expr>& values) const = 0;

  /// Readies own lines for `dots`.
  virtual Lines hold(const Lines& own) const = 0;
  /// Readies a step's lines for `dots` and `accumulate`.
  virtual Lines fetch(const Lines& others) const { return others; }
  /// Readies a matrix, whose rows are contiguous and belong to the own lines, to be read cell by cell.
  virtual Reader spread(const Reader& matrix, const Expr& /*own*/, const Expr& /*others*/) const {
    return matrix;
  }

  /// The block of the lines' dot products, times `factor`.
  virtual Array dots(const Lines& own, const Lines& others, double factor) const = 0;
  /// Visits this invocation's cells. Some may be past `others`: those must be 0 for `accumulate`.
  virtual void each(const Expr& others, const std::function<void(const Cell&)>& visit) const = 0;

  /// Given this invocation's sums of its cells, by slot. A tiling for invariance replaces them by shares that
  /// `combine` turns into the sum of all a line's cells in order.
  virtual void add_in_order(const Array& /*block*/, const std::vector<Var>& /*sums*/) const {}

  /// All 0.
  virtual Sums sums(std::int64_t width) const = 0;
  /// sums = sums * keep + block * others * weight
  virtual void accumulate(const Sums& sums, const Array& block, const Lines& others,
                          const Rescaling& factors) const = 0;
  /// Puts the workgroup's slice of the columns, of its first `lines` lines.
  virtual void store(const Sums& sums, const Expr& lines, const Finish& finish, const Put& put) const = 0;
};

struct Tiling {
  Dims workgroup;
  std::int64_t own;    ///< Lines of a workgroup.
  std::int64_t step;   ///< Other lines that it meets at a time.
  std::int64_t slice;  ///< Columns of sums that it holds. Wider ones take several workgroups.
  std::function<std::unique_ptr<Tiles>(Kernel& k, const Expr& first_column)> make;
  std::int64_t unrolled = 1;  ///< Other lines that it multiplies together.

  std::string config() const;
};

/// For invariance, every tiling adds alike. A dot product is one chain of `fma`. A step ends at each multiple
/// of this many keys; its terms are scaled by its own peak and added in order from 0, so that it can be
/// worked out alone. The steps' sums are then joined in order.
inline constexpr std::int64_t invariant_step = 64;

// `widest` is the width of the widest lines, and `lines` how many there are to own, or a guess.
// Each list has the usual tiling first.

/// For a CPU: an own line to each lane, so that nothing is combined across lanes.
std::vector<Tiling> lane_tilings(const Target& target, DType type, std::int64_t widest, std::int64_t lines);
/// For a GPU: blocks of up to 64 by 64, from operands that pass through shared memory.
std::vector<Tiling> shared_tilings(const Target& target, DType type, std::int64_t widest);
/// For too few own lines to fill the lanes: these run along the lines instead.
Tiling row_tiling(const Target& target, DType type, std::int64_t widest, std::int64_t lines);

/// The least multiple of `unit` that holds `size`. An array cannot be empty, so it is not 0.
constexpr std::int64_t padded(std::int64_t size, std::int64_t unit) {
  return size == 0 ? unit : ceil_div(size, unit) * unit;
}

}  // namespace kiln::ops::attention
