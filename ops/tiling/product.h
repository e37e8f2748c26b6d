#pragma once

// What matrix products and convolutions share: a tile of the result in registers.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

/// How many workgroups a CPU cuts a large product into, at least, so that its cores finish together.
std::int64_t enough_groups(const Target& target);
/// In elements of f32.
inline constexpr std::int64_t cache_line = 16;

/// A block of a product's result. `lanes` neighbouring invocations along x hold it, each of them every
/// `lanes`-th column of every row.
struct TileShape {
  std::int64_t rows = 1;
  std::int64_t columns = 1;  ///< Of one invocation.
  std::int64_t lanes = 1;

  std::int64_t width() const { return columns * lanes; }
  std::string config() const;
};

/// The invocations that make one SIMD instruction.
std::int64_t simd_lanes(const Target& target);

/// The few tiles with which a CPU should compute a result of this size the fastest, the best first.
std::vector<TileShape> register_tiles(const Target& target, DType type, std::int64_t rows,
                                      std::int64_t columns);
/// The same for f32, in a workgroup that is one vector wide.
std::vector<TileShape> narrow_tiles(const Target& target, std::int64_t rows, std::int64_t columns);

/// Visits `first`, a multiple of `run`, up to `end`: `run` in a row while there are as many, so that they
/// share their addresses.
void for_in_runs(Kernel& k, const Expr& first, const Expr& end, std::int64_t run,
                 const std::function<void(const Expr&)>& visit);

/// `count` of `total` lines, from `first` on. Those past the last repeat it.
Dims lines_from(Kernel& k, const Expr& first, std::int64_t count, const Expr& total);

/// Deals `total` lines to workgroups, `count` to each. If they are `far_apart`, each of a workgroup's lines
/// goes on in memory where one of the workgroup before ended. A CPU's prefetcher then sees a few long
/// streams, however short the lines are.
class Streams {
 public:
  Streams(Builder& builder, const Expr& total, std::int64_t count, bool far_apart);

  /// It may be past the last.
  Expr line(const Expr& group, const Expr& number) const;
  /// Those past the last repeat it.
  Dims lines(Kernel& k, const Expr& group) const;

  const Expr groups;

 private:
  Expr total_;
  std::int64_t count_;
  bool far_apart_;
};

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

}  // namespace kiln::ops
