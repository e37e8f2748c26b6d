#pragma once

// What matrix products and convolutions share: a register tile, and sums that are made in several parts.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

/// How many workgroups a large product is cut into, at least, so that the cores finish together.
inline constexpr std::int64_t enough_groups = 16;
/// In elements of f32.
inline constexpr std::int64_t cache_line = 16;

/// A block of a product's result. `lanes` neighbouring invocations along x hold it, each of them every
/// `lanes`-th column of every row.
struct TileShape {
  std::int64_t rows = 1;
  std::int64_t columns = 1;  ///< Of one invocation.
  std::int64_t lanes = 1;

  std::int64_t width() const { return columns * lanes; }
};

/// The invocations that make one SIMD instruction.
std::int64_t simd_lanes(const Target& target);

/// The tile with which a CPU computes a result of this size the fastest. `columns` is absent if only a launch
/// knows it.
TileShape choose_tile(const Target& target, DType type, std::int64_t rows,
                      std::optional<std::int64_t> columns);

/// For f32 on the CPU, in a workgroup that is one vector wide.
TileShape choose_narrow_tile(const Target& target, std::int64_t rows, std::int64_t columns);

/// Visits `first`, a multiple of `run`, up to `end`: `run` in a row while there are as many, so that they
/// share their addresses.
void for_in_runs(Kernel& k, const Expr& first, const Expr& end, std::int64_t run,
                 const std::function<void(const Expr&)>& visit);

/// `count` of `total` lines, from `first` on. Those past the last repeat it.
Dims lines_from(Kernel& k, const Expr& first, std::int64_t count, const Expr& total);

/// One invocation's part of a tile, in variables.
class RegisterTile {
 public:
  using Line = std::function<Expr(std::int64_t number)>;

  /// `initial` gives each row's first value.
  RegisterTile(Kernel& k, const TileShape& shape, const Line& initial);
  RegisterTile(Kernel& k, const TileShape& shape, DType type);

  /// Adds `lhs(row) * rhs(column)` to each element. It is fastest if `lhs` is the same in all lanes, and
  /// `rhs` is a contiguous load.
  void accumulate(const Line& lhs, const Line& rhs) const;
  Expr at(std::int64_t row, std::int64_t column) const { return sum(row, column); }
  void each(const std::function<void(std::int64_t row, std::int64_t column, const Expr& sum)>& visit) const;

 private:
  const Var& sum(std::int64_t row, std::int64_t column) const;

  Kernel& k_;
  TileShape shape_;
  std::vector<Var> sums_;
};

/// A result whose every element is the sum of `parts` terms, which different invocations compute. They are
/// added in a fixed order. Make it and finish it outside the kernels.
class PartialSums {
 public:
  PartialSums(const OpCall& call, const std::string& name, const Expr& parts, const Sink& totals);

  /// Each part of each element is stored once.
  void store(const Expr& part, const Dims& indices, const Expr& term) const;
  /// Adds the kernel that adds up the parts, if there are several.
  void finish() const;

 private:
  const OpCall& call_;
  std::string name_;
  Sink totals_;
  std::optional<Array> terms_;
};

}  // namespace kiln::ops
