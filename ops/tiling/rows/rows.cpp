#include "ops/tiling/rows/rows.h"

#include <algorithm>

#include "ops/core/shapes.h"
#include "ops/tiling/rows/kernels.h"

namespace kiln::ops {

bool RowProblem::varies(const Dims& shape) const {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_reduced[axis + is_reduced.size() - shape.size()] && fixed(shape[axis]) != 1) return true;
  }
  return false;
}

Expr RowProblem::length() const {
  Dims dims;
  for (std::size_t axis = 0; axis < is_reduced.size(); ++axis) {
    if (is_reduced[axis]) dims.push_back(operands.shape[axis]);
  }
  return product(dims);
}

Rows::Rows(const OpCall& call, const TensorType& type, const std::vector<std::size_t>& axes) : call_(call) {
  problem_.type = compute_type(type.dtype);
  for (const Expr& dim : type.shape) problem_.operands.shape.push_back(cast(u32, dim));
  problem_.per_row = problem_.operands.shape;
  problem_.is_reduced.resize(type.shape.size());
  for (const std::size_t axis : axes) {
    problem_.per_row.at(axis) = cast(u32, 1);
    problem_.is_reduced[axis] = true;
  }
}

Line Rows::count() const { return cast(type(), max(problem_.length(), 1)); }

Line Rows::input(const View& view) {
  problem_.operands.inputs.push_back(view);
  return Line(Line::Node{.kind = Line::Node::Kind::input,
                         .input = problem_.operands.inputs.size() - 1,
                         .varies = problem_.varies(view.shape())});
}

void Rows::output(const Sink& sink, const Line& value) {
  problem_.operands.outputs.push_back(sink);
  problem_.outputs.push_back(value);
}

void Rows::total(const Sink& sink, const Line& terms) { problem_.totals.push_back({sink, terms}); }

void Rows::check(const Line& condition, const std::string& message) {
  problem_.checks.push_back({condition, message});
}

void Rows::emit() const {
  require_headroom(call_, problem_.operands.shape);
  // With nothing to store, the rows may be more than a u32 counts.
  const auto varies = [&](const Sink& sink) { return problem_.varies(sink.shape()); };
  if (fixed(problem_.length()) == 0 && problem_.checks.empty() &&
      std::ranges::all_of(problem_.operands.outputs, varies))
    return;
  const std::vector<Array> partial_totals = emit_row_kernels(call_, problem_);
  if (partial_totals.empty()) return;
  Rows columns(call_, {type(), partial_totals[0].shape()}, {0});
  for (std::size_t i = 0; i < partial_totals.size(); ++i)
    columns.output(problem_.totals[i].sink.reshape(columns.per_row()),
                   row_sum(columns.input(partial_totals[i])));
  columns.emit();
}

}  // namespace kiln::ops
