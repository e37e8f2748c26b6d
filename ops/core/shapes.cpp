#include "ops/core/shapes.h"

#include <algorithm>

#include <fmt/core.h>

#include "ops/core/expr_pool.h"

namespace kiln::ops {

std::optional<std::int64_t> fixed(const Expr& dim) {
  const std::optional<Scalar> value = dim.constant();
  return value ? std::optional(value->to_int()) : std::nullopt;
}

bool same(const Expr& a, const Expr& b) {
  if (fixed(a) || fixed(b)) return fixed(a) == fixed(b);
  if (detail::node_of(a).get() == detail::node_of(b).get()) return true;
  detail::ExprPool pool;
  return pool.size_of(a) == pool.size_of(b);
}

bool same(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return same(x, y); });
}

Expr product(std::span<const Expr> dims) {
  // The others might overflow before the zero is reached.
  if (std::ranges::any_of(dims, [](const Expr& dim) { return fixed(dim) == 0; })) return cast(u32, 0);
  Expr result = cast(u32, 1);
  for (const Expr& dim : dims) {
    if (fixed(dim) != 1) result = fixed(result) == 1 ? cast(u32, dim) : result * dim;
  }
  return result;
}

Expr settled(Builder& builder, const std::string& name, const Expr& size) {
  const std::optional<std::int64_t> number = fixed(size);
  return number ? cast(u32, *number) : builder.let(name, size);
}

std::string format(const Dims& shape) {
  std::string text;
  for (const Expr& dim : shape) text += (text.empty() ? "" : ", ") + dim.to_string();
  return "[" + text + "]";
}

Dims broadcast_indices(const Dims& shape, const Dims& position) {
  Dims indices(position.end() - std::ssize(shape), position.end());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (fixed(shape[axis]) == 1) indices[axis] = cast(u32, 0);
  }
  return indices;
}

Dims broadcast(const OpCall& call, const std::vector<std::string>& inputs, std::size_t ignored) {
  std::string shapes;
  for (const std::string& input : inputs) {
    shapes +=
        fmt::format("{}`{}` is {}", shapes.empty() ? "" : " and ", input, format(call.type(input).shape));
  }
  const std::string message =
      shapes + (ignored == 0 ? ", which do not broadcast" : ", whose batches do not broadcast");
  Dims result;
  for (const std::string& input : inputs) {
    Dims shape = call.type(input).shape;
    shape.resize(shape.size() - std::min(ignored, shape.size()));
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), cast(u32, 1));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Expr& dim = shape[axis];
      Expr& common = result[result.size() - shape.size() + axis];
      if (fixed(dim) == 1 || same(dim, common)) continue;
      if (fixed(common) != 1) {
        call.require(dim == common, message, ErrorCode::shape_mismatch,
                     "counting from the last axis, make each pair of dimensions equal, or one of them 1.");
      }
      if (fixed(common) == 1 || fixed(dim)) common = dim;
    }
  }
  return result;
}

}  // namespace kiln::ops
