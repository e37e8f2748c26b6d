#include "ops/tiling/product.h"

#include <algorithm>
#include <limits>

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

/// The best tile whose rows have the columns and lanes of one of `candidates`.
TileShape choose_cpu_tile(const Target& target, DType type, std::int64_t rows, std::int64_t columns,
                          const std::vector<TileShape>& candidates) {
  constexpr std::int64_t max_rows = 12;  // Each may need an address register.
  TileShape best{1, 1, target.vector_lanes()};
  double least = std::numeric_limits<double>::infinity();
  for (TileShape tile : candidates) {
    const std::int64_t per_row = tile.width() / target.vector_lanes() * (type == f64 ? 2 : 1);
    // Beside the sums, the registers hold a row of the right operand and an element of the left.
    const std::int64_t fitting = (target.vector_registers() - 1) / per_row - 1;
    for (tile.rows = 1; tile.rows <= std::min({fitting, max_rows, rows}); ++tile.rows) {
      const double time = cycles(tile.rows, per_row) * static_cast<double>(ceil_div(rows, tile.rows)) *
                          static_cast<double>(ceil_div(columns, tile.width()));
      if (time > least) continue;  // Of two that tie, the wider has fewer rows to address.
      least = time;
      best = tile;
    }
  }
  return best;
}

}  // namespace

std::int64_t simd_lanes(const Target& target) { return target.is_cpu() ? target.vector_lanes() : gpu::warp; }

TileShape choose_tile(const Target& target, DType type, std::int64_t rows,
                      std::optional<std::int64_t> columns) {
  constexpr std::int64_t many = 1 << 16;
  std::vector<TileShape> strips;
  for (const std::int64_t registers : {1, 2, 4}) strips.push_back({1, 1, registers * target.vector_lanes()});
  return choose_cpu_tile(target, type, rows, columns.value_or(many), strips);
}

TileShape choose_narrow_tile(const Target& target, std::int64_t rows, std::int64_t columns) {
  std::vector<TileShape> widths;
  for (const std::int64_t registers : {1, 2, 3, 4}) widths.push_back({1, registers, target.vector_lanes()});
  return choose_cpu_tile(target, f32, rows, columns, widths);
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

PartialSums::PartialSums(const OpCall& call, const std::string& name, const Expr& parts, const Sink& totals)
    : call_(call), name_(name), totals_(totals) {
  if (fixed(parts) == 1) return;
  Dims shape = totals.shape();
  shape.insert(shape.begin(), parts);
  terms_ = call.builder().scratch(name + "_parts", compute_type(totals.dtype()), shape);
}

void PartialSums::store(const Expr& part, const Dims& indices, const Expr& term) const {
  if (!terms_) return totals_.store(indices, term);
  Dims at = indices;
  at.insert(at.begin(), part);
  terms_->at(at) = term;
}

void PartialSums::finish() const {
  if (!terms_) return;
  const Dims& shape = totals_.shape();
  const Dims outer(shape.begin(), shape.end() - 1);
  const std::int64_t lanes = 2 * simd_lanes(call_.target());
  const Grid grid = {{lanes}, {ceil_div(shape.back(), lanes), product(outer)}};
  call_.builder().kernel(name_ + "_total", grid, [&](Kernel& k) {
    Dims indices(shape.size(), k.global_id.x);
    Expr rest = k.group_id.y;
    for (std::size_t axis = outer.size(); axis-- > 0; rest = rest / outer[axis]) {
      indices[axis] = k.let("index", rest % outer[axis]);
    }
    k.if_(indices.back() < shape.back(), [&] {
      const Var total = k.var("total", terms_->type(), 0);
      k.for_("part", 0, terms_->shape().front(), [&](const Expr& part) {
        Dims at = indices;
        at.insert(at.begin(), part);
        total += terms_->at(at);
      });
      totals_.store(indices, total);
    });
  });
}

}  // namespace kiln::ops
