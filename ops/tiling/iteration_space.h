#pragma once

// How the axes of an elementwise loop are dealt out to loop counters, and how each operand is indexed from
// those.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ops/tiling/elementwise.h"

namespace kiln::ops {

/// The loops of an elementwise loop's kernel. Each counts, in row-major order, through the axes that are
/// given to it.
enum class Level : std::uint8_t {
  rows,    ///< The same in all lanes.
  summed,  ///< The same in all lanes, over axes that are added up.
  lanes,
};

struct Counters {
  Expr row, summed, lane;
};

class IterationSpace {
 public:
  /// Sums over the axes along which `kept` is broadcast. The lanes get either only such axes or none, the
  /// innermost first; where those are fewer than `enough` elements, they get more, at the cost of gathers.
  /// With an `enough` of 0 they get all. `sums_lanes`, if given, says which of the two they get. Call it
  /// outside the kernels.
  IterationSpace(const ElementwiseLoop& loop, const Dims& kept, std::int64_t enough,
                 std::optional<bool> sums_lanes = {});

  /// The number of positions that a loop counts through.
  const Expr& size(Level level) const { return sizes_[static_cast<std::size_t>(level)]; }
  bool sums_lanes() const { return sums_lanes_; }

  /// Loads the inputs at a position and stores the outputs there. Returns the formula's last value.
  Expr visit(Kernel& k, const Counters& at) const;
  /// One input at a position, as the formula would see it.
  Expr load(std::size_t input, const Counters& at) const;
  void store(std::size_t output, const Counters& at, const Expr& value) const;

 private:
  /// One index of an operand: neighbouring axes, first to last, that belong to one loop.
  struct Run {
    std::size_t first = 0;
    std::size_t last = 0;
  };
  template <class Window>
  struct Operand {
    Window window;  ///< With one dimension for each run.
    std::vector<Run> runs;
  };

  std::vector<std::size_t> choose_lanes(const std::vector<std::size_t>& candidates,
                                        std::int64_t enough) const;
  bool stays_contiguous(std::size_t outer, std::size_t inner) const;
  template <class Window>
  Operand<Window> prepare(const Window& window) const;
  Expr extent(Level level, std::size_t from, std::size_t to) const;
  Dims position(const Counters& at) const;
  Dims indices(const std::vector<Run>& runs, const Counters& at) const;

  const ElementwiseLoop& loop_;
  std::vector<Level> level_of_;  // By axis.
  std::array<Expr, 3> sizes_;
  bool sums_lanes_ = false;
  std::vector<Operand<View>> inputs_;
  std::vector<Operand<Sink>> outputs_;
};

}  // namespace kiln::ops
