#include "ops/tiling/matmul/matrices.h"

#include <algorithm>

#include <fmt/core.h>

#include "ops/core/shapes.h"
#include "ops/core/view_access.h"

namespace kiln::ops::matmul {

namespace {

/// All but the last two axes, with 1s in front to make `rank` of them.
Dims batch_of(const Dims& shape, std::size_t rank) {
  Dims batch(shape.begin(), shape.end() - 2);
  batch.insert(batch.begin(), rank - batch.size(), cast(u32, 1));
  return batch;
}

/// `dims` at the axes where `chosen` is not 1, or is if `chosen_if_one`; 1 at the others.
Dims where(const Dims& dims, const Dims& chosen, bool chosen_if_one) {
  Dims result = dims;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if ((fixed(chosen[axis]) == 1) != chosen_if_one) result[axis] = cast(u32, 1);
  }
  return result;
}

/// The indices of a row-major position.
Dims indices_of(Expr position, const Dims& shape) {
  Dims indices(shape.size(), cast(u32, 0));
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (fixed(shape[axis]) == 1) continue;
    const bool is_first = fixed(product(std::span(shape).first(axis))) == 1;
    indices[axis] = is_first ? position : position % shape[axis];
    position = position / shape[axis];
  }
  return indices;
}

/// The row-major position in `shape`, which broadcasts to what `indices` index.
Expr position_of(const Dims& indices, const Dims& shape) {
  std::optional<Expr> position;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (fixed(shape[axis]) != 1)
      position = position ? *position * shape[axis] + indices[axis] : indices[axis];
  }
  return position.value_or(cast(u32, 0));
}

/// `stack` is the left side, or the right side flipped. `kept` and `summed` share out the axes of the batch.
Factor factor_of(const Stack& stack, const Dims& kept, const Dims& summed) {
  const Dims& shape = stack.tensor.shape();
  const Dims batch = batch_of(shape, kept.size());
  const Dims own = where(batch, kept, false);
  const Expr &lines = shape.end()[stack.transposed ? -1 : -2],
             &depth = shape.end()[stack.transposed ? -2 : -1];
  const Expr layers = product(summed);
  const DType type = compute_type(stack.tensor.dtype());
  const auto load = [=](const Dims& at) {
    const bool has_layers = fixed(layers) != 1;
    const Expr step = has_layers ? at[2] % depth : at[2];
    const Dims layer = indices_of(at[2] / depth, summed);
    Dims indices = indices_of(at[0], own);
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (fixed(summed[axis]) != 1 && fixed(batch[axis]) != 1) indices[axis] = layer[axis];
    }
    indices.erase(indices.begin(), indices.end() - (std::ssize(shape) - 2));
    indices.push_back(stack.transposed ? step : at[1]);
    indices.push_back(stack.transposed ? at[1] : step);
    return cast(type, stack.tensor.load(indices));
  };
  const auto pick = [=](const Expr& member) {
    return same(own, kept) ? member : position_of(indices_of(member, kept), own);
  };
  const bool has_rows = detail::ViewAccess::runs_along(stack.tensor);
  const bool is_transposed = !has_rows && detail::ViewAccess::runs_along(stack.tensor, 2);
  return {.matrices = {{type, {product(own), lines, product(Dims{layers, depth})}}, load},
          .pick = pick,
          .runs_along_depth = stack.transposed != is_transposed ? fixed(lines) == 1 : fixed(depth) != 1,
          .is_plain = (has_rows || is_transposed) && stack.tensor.dtype() == type && fixed(layers) == 1,
          .is_constant = stack.is_constant,
          .stored = detail::ViewAccess::stored_type(stack.tensor)};
}

Dims with_count(const Dims& shape, const Expr& count) { return {count, shape[1], shape[2]}; }

}  // namespace

Extents Product::extents(const Target& target) const {
  const auto size = [&](const Expr& dim) { return std::max<std::int64_t>(assumed(target, dim), 1); };
  return {fixed(batch()) ? size(batch()) : 1, size(rows()), size(columns()), size(depth())};
}

std::string Product::problem(const Extents& e) const {
  return fmt::format("matmul {} batch={} m={} n={} k={} layout={}{}", name_of(type()), e.batch, e.rows,
                     e.columns, e.depth, lhs.runs_along_depth ? 'n' : 't', rhs.runs_along_depth ? 't' : 'n');
}

Product Product::swapped() const {
  const Sink transposed(
      {out.dtype(), {batch(), columns(), rows()}},
      [out = out](const Dims& at, const Expr& value) { out.store({at[0], at[2], at[1]}, value); });
  return {rhs, lhs, transposed, fixed(rows()) == 1 || (!runs_along_columns && fixed(columns()) != 1), stored};
}

Product Product::only_if(Builder& builder, const Expr& condition) const {
  const auto gated = [&](const Dims& shape) {
    return with_count(shape, builder.let("matrices", select(condition, shape[0], 0)));
  };
  Product result = *this;
  for (Factor* side : {&result.lhs, &result.rhs}) {
    const View all = side->matrices;
    side->matrices = {{all.dtype(), gated(all.shape())}, [all](const Dims& at) { return all.load(at); }};
  }
  result.out = {{out.dtype(), gated(out.shape())},
                [out = out](const Dims& at, const Expr& value) { out.store(at, value); }};
  return result;
}

void multiply(const OpCall& call, const std::string& name, const Stack& lhs, const Stack& rhs,
              const Sink& out) {
  const std::size_t rank =
      std::max({lhs.tensor.shape().size(), rhs.tensor.shape().size(), out.shape().size()}) - 2;
  const Dims kept = batch_of(out.shape(), rank);
  Dims whole = batch_of(lhs.tensor.shape(), rank);
  const Dims right = batch_of(rhs.tensor.shape(), rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (fixed(whole[axis]) == 1) whole[axis] = right[axis];
  }
  if (fixed(out.type().size()) == 0) return;
  const Dims summed = where(whole, kept, true);
  const Product work = {factor_of(lhs, kept, summed), factor_of(rhs.flipped(), kept, summed),
                        out.reshape({product(kept), out.shape().end()[-2], out.shape().back()}), true,
                        lhs.tensor.dtype() == rhs.tensor.dtype() ? lhs.tensor.dtype() : f32};
  (is_simt(call.target()) ? multiply_on_gpu : multiply_on_cpu)(call, name, work);
}

}  // namespace kiln::ops::matmul
