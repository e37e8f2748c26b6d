#include "ops/core/broadcast.h"

#include <fmt/core.h>

#include "ops/core/shapes.h"

namespace kiln::ops {

View broadcast_input(const OpCall& call, const std::string& input, const Dims& shape,
                     const std::string& reason) {
  const Dims& given = call.type(input).shape;
  const std::string message =
      fmt::format("`{}` is {}, but must broadcast to {}: {}", input, format(given), format(shape), reason);
  const std::string fix = fmt::format(
      "counting from the last axis, make each dimension of `{}` 1, or that of {}.", input, format(shape));
  if (given.size() > shape.size()) throw Error(ErrorCode::shape_mismatch, message, fix);
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    const Expr& wanted = shape[shape.size() - given.size() + axis];
    if (fixed(given[axis]) != 1 && !same(given[axis], wanted))
      call.require(given[axis] == wanted, message, ErrorCode::shape_mismatch, fix);
  }
  return broadcast_to(call.input(input), shape);
}

View broadcast_to(const View& view, const Dims& shape) {
  return {{view.dtype(), shape},
          [view](const Dims& at) { return view.load(broadcast_indices(view.shape(), at)); }};
}

}  // namespace kiln::ops
