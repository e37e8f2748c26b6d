#include "ir/core/work.h"

#include <algorithm>

namespace kiln::ir {

namespace {

using Uniforms = std::unordered_map<const Symbol*, double>;

std::optional<double> trips_of(const Stmt& loop, const Uniforms& uniforms) {
  if (loop.kind != StmtKind::for_) return {};
  std::vector<double> range;
  for (const Expr& atom : loop.exprs) {
    if (const std::optional<Scalar> number = as_constant(atom)) range.push_back(number->to_double());
    if (const auto known = uniforms.find(atom->symbol.get()); known != uniforms.end())
      range.push_back(known->second);
  }
  if (range.size() < 3) return {};
  return std::max(0.0, range[1] - range[0]) / std::max(1.0, range[2]);
}

double work_of(std::span<const Stmt> stmts, const Uniforms& uniforms, double unknown_trips) {
  constexpr double math_function = 16;
  constexpr double inner_trips = 16;  // Within a loop of unknown length, another is most often over a tile.
  constexpr double most = 1e30;       // Deep nests would reach infinity.
  double work = 0;
  for (const Stmt& stmt : stmts) {
    work += stmt.kind == StmtKind::let && info(stmt.value()->op).form == Form::math ? math_function : 1;
    const std::optional<double> trips = stmt.is_loop() ? trips_of(stmt, uniforms) : 1;
    for (const Block& nested : stmt.blocks)
      work += trips.value_or(unknown_trips) * work_of(nested, uniforms, trips ? unknown_trips : inner_trips);
  }
  return std::min(work, most);
}

}  // namespace

int flops_of(Op op, DType type) {
  constexpr std::array singles = {Op::add,  Op::sub,        Op::mul,           Op::div,
                                  Op::sqrt, Op::atomic_add, Op::workgroup_sum, Op::workgroup_scan};
  if (!is_float(type)) return 0;
  if (op == Op::fma) return 2;
  return info(op).form == Form::math || std::ranges::count(singles, op) > 0 ? 1 : 0;
}

double estimate_work(std::span<const Stmt> stmts, const Uniforms& uniforms) {
  return work_of(stmts, uniforms, 1000);
}

}  // namespace kiln::ir
