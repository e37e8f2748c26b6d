#include "ops/product.h"

#include <algorithm>
#include <limits>

#include "ops/shapes.h"

namespace kiln::ops {

namespace {

constexpr std::int64_t warp = 32;

/// Cycles for one `accumulate`, on a processor that starts two multiply-adds and two loads in each.
double cycles(std::int64_t rows, std::int64_t registers_per_row) {
  constexpr double latency = 4;
  constexpr double load_cost = 1.25;  // Some straddle cache lines.
  const auto multiplies = static_cast<double>(rows * registers_per_row);
  const double loads = static_cast<double>(rows + registers_per_row) * load_cost;
  return std::max({latency, multiplies / 2, loads / 2}) + 0.25;
}

TileShape choose_cpu_tile(const Target& target, DType type, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t widest_strip = 64;
  constexpr std::int64_t most_rows = 12;  // Each may need an address register.
  TileShape best{1, 1, target.vector_lanes()};
  double least = std::numeric_limits<double>::infinity();
  for (std::int64_t lanes = target.vector_lanes(); lanes <= widest_strip; lanes *= 2) {
    const std::int64_t per_row = lanes / target.vector_lanes() * (type == f64 ? 2 : 1);
    // Beside the sums, the registers hold a row of the right operand and an element of the left.
    const std::int64_t fitting = (target.vector_registers() - 1) / per_row - 1;
    for (std::int64_t height = 1; height <= std::min({fitting, most_rows, rows}); ++height) {
      const double time = cycles(height, per_row) * static_cast<double>(blocks_of(rows, height)) *
                          static_cast<double>(blocks_of(columns, lanes));
      if (time >= least) continue;
      least = time;
      best = {height, 1, lanes};
    }
  }
  return best;
}

}  // namespace

std::int64_t simd_lanes(const Target& target) { return target.is_cpu() ? target.vector_lanes() : warp; }

TileShape choose_tile(const Target& target, DType type, std::int64_t rows,
                      std::optional<std::int64_t> columns) {
  constexpr std::int64_t many = 1 << 16;
  constexpr std::int64_t gpu_rows = 8;
  if (target.is_cpu()) return choose_cpu_tile(target, type, rows, columns.value_or(many));
  return {blocks_of(rows, blocks_of(rows, gpu_rows)), columns.value_or(many) > warp ? 2 : 1, warp};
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
