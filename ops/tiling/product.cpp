#include "ops/tiling/product.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/tiling/gpu/support.h"

namespace kiln::ops {

namespace {

/// Cycles for one `accumulate`, on a processor that starts two multiply-adds and two loads in each.
double cycles(std::int64_t rows, std::int64_t registers_per_row) {
  constexpr double latency = 4;
  constexpr double load_cost = 1.25;  // Some straddle cache lines.
  const auto multiplies = static_cast<double>(rows * registers_per_row);
  const double loads = static_cast<double>(rows + registers_per_row) * load_cost;
  return std::max({latency, multiplies / 2, loads / 2}) + 0.25;
}

/// The best tiles whose rows have the columns and lanes of one of `widths`.
std::vector<TileShape> best_tiles(const Target& target, DType type, std::int64_t rows, std::int64_t columns,
                                  const std::vector<TileShape>& widths) {
  constexpr std::int64_t max_rows = 12;  // Each may need an address register.
  constexpr std::size_t wanted = 4;
  std::multimap<double, TileShape, std::greater<>>
      by_time;  // Of two that tie, the wider has fewer rows to address.
  for (TileShape tile : widths) {
    const std::int64_t per_row = tile.width() / target.vector_lanes() * (type == f64 ? 2 : 1);
    // Beside the sums, the registers hold a row of the right operand and an element of the left.
    const std::int64_t fitting = (target.vector_registers() - 1) / per_row - 1;
    for (tile.rows = 1; tile.rows <= std::min({fitting, max_rows, rows}); ++tile.rows) {
      by_time.emplace(cycles(tile.rows, per_row) * static_cast<double>(ceil_div(rows, tile.rows)) *
                          static_cast<double>(ceil_div(columns, tile.width())),
                      tile);
    }
  }
  std::vector<TileShape> best;
  for (auto each = by_time.rbegin(); each != by_time.rend() && best.size() < wanted; ++each)
    best.push_back(each->second);
  if (best.empty()) best.push_back({1, 1, target.vector_lanes()});
  return best;
}

}  // namespace

std::string TileShape::config() const { return fmt::format("tile={}x{},lanes={}", rows, width(), lanes); }

std::int64_t enough_groups(const Target& target) { return std::max(16, 4 * target.cores()); }

std::int64_t simd_lanes(const Target& target) {
  return is_simt(target) ? gpu::warp_size(target) : target.vector_lanes();
}

std::vector<TileShape> register_tiles(const Target& target, DType type, std::int64_t rows,
                                      std::int64_t columns) {
  const std::int64_t lanes = target.vector_lanes();
  return best_tiles(target, type, rows, columns, {{1, 1, lanes}, {1, 1, 2 * lanes}, {1, 1, 4 * lanes}});
}

std::vector<TileShape> narrow_tiles(const Target& target, std::int64_t rows, std::int64_t columns) {
  const std::int64_t lanes = target.vector_lanes();
  return best_tiles(target, f32, rows, columns, {{1, 1, lanes}, {1, 2, lanes}, {1, 3, lanes}, {1, 4, lanes}});
}

void for_in_runs(Kernel& k, const Expr& first, const Expr& end, std::int64_t run,
                 const std::function<void(const Expr&)>& visit) {
  const Expr runs = k.let("runs", end / run);
  k.for_("run", first / run, runs, [&](const Expr& number) {
    for (std::int64_t i = 0; i < run; ++i) visit(number * run + i);
  });
  if (fixed(end % run) != 0) k.for_("rest", runs * run, end, visit);
}

Dims lines_from(Kernel& k, const Expr& first, std::int64_t count, const Expr& total) {
  Dims lines;
  for (std::int64_t i = 0; i < count; ++i) lines.push_back(k.let("line", min(first + i, total - 1)));
  return lines;
}

Streams::Streams(Builder& builder, const Expr& total, std::int64_t count, bool far_apart)
    : groups(settled(builder, "groups", ceil_div(total, count))),
      total_(total),
      count_(count),
      far_apart_(far_apart) {}

Expr Streams::line(const Expr& group, const Expr& number) const {
  return far_apart_ ? group + number * groups : group * count_ + number;
}

Dims Streams::lines(Kernel& k, const Expr& group) const {
  if (!far_apart_) return lines_from(k, k.let("first", group * count_), count_, total_);
  Dims all;
  for (std::int64_t i = 0; i < count_; ++i)
    all.push_back(k.let("line", min(line(group, cast(u32, i)), total_ - 1)));
  return all;
}

RegisterTile::RegisterTile(Kernel& k, const TileShape& shape, const Line& initial) : k_(k), shape_(shape) {
  for (std::int64_t row = 0; row < shape.rows; ++row) {
    const Expr value = initial(row);
    for (std::int64_t column = 0; column < shape.columns; ++column) sums_.push_back(k.var("sum", value));
  }
}

RegisterTile::RegisterTile(Kernel& k, const TileShape& shape, DType type)
    : RegisterTile(k, shape, [type](std::int64_t) { return cast(type, 0); }) {}

const Var& RegisterTile::sum(std::int64_t row, std::int64_t column) const {
  return sums_.at(static_cast<std::size_t>(row * shape_.columns + column));
}

void RegisterTile::each(const std::function<void(std::int64_t, std::int64_t, const Expr&)>& visit) const {
  for (std::int64_t row = 0; row < shape_.rows; ++row) {
    for (std::int64_t column = 0; column < shape_.columns; ++column) visit(row, column, at(row, column));
  }
}

void RegisterTile::accumulate(const Line& lhs, const Line& rhs) const {
  std::vector<Expr> right;
  right.reserve(static_cast<std::size_t>(shape_.columns));
  for (std::int64_t column = 0; column < shape_.columns; ++column)
    right.push_back(k_.let("rhs", rhs(column)));
  for (std::int64_t row = 0; row < shape_.rows; ++row) {
    const Expr left = k_.let("lhs", lhs(row));
    for (std::int64_t column = 0; column < shape_.columns; ++column) {
      sum(row, column) = fma(left, right[static_cast<std::size_t>(column)], sum(row, column));
    }
  }
}

}  // namespace kiln::ops
