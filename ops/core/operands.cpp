#include "ops/core/operands.h"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "ops/core/shapes.h"

namespace kiln::ops {

void expect_number(const OpCall& call, const std::string& input) {
  if (call.type(input).dtype != boolean) return;
  throw Error(ErrorCode::type_mismatch,
              fmt::format("`{}` must have a float or integer type, but is bool", input),
              "convert it with the op `cast`.");
}

void expect_index(const OpCall& call, const std::string& input) {
  call.expect_dtype(input, {i64, i32, u64, u32});
}

void expect_attribute(const OpCall& call, const std::string& name, bool holds, const std::string& wanted) {
  if (holds) return;
  const auto given =
      std::ranges::find(call.attributes(), name, [](const auto& entry) { return entry.first; });
  const std::string value = given == call.attributes().end() ? "not given" : given->second.to_string();
  throw Error(ErrorCode::invalid_argument, fmt::format("`{}` must be {}, but is {}", name, wanted, value),
              fmt::format("make `{}` {}.", name, wanted));
}

std::int64_t image_setting(const OpCall& call, const std::string& name, std::size_t number,
                           std::int64_t least, std::int64_t most) {
  const std::int64_t value =
      call.attributes().contains(name) ? call.attributes().integers(name, 2).at(number) : least - 1;
  expect_attribute(call, name, value >= least && value <= most, fmt::format("from {} to {}", least, most));
  return value;
}

View grad_out(const OpCall& call, const TensorType& result) {
  call.expect_float("grad_out");
  if (const DType given = call.type("grad_out").dtype; given != result.dtype) {
    throw Error(ErrorCode::type_mismatch,
                fmt::format("`grad_out` is {}, but the forward's result is {}", name_of(given),
                            name_of(result.dtype)),
                "give both one float type.");
  }
  call.expect_shape("grad_out", result.shape, "the shape of the forward's result");
  return call.input("grad_out");
}

View scalar_input(const OpCall& call, const std::string& input) {
  call.expect_shape(input, call.type(input).shape.size() == 1 ? Dims{1} : Dims{}, "one number");
  const View view = call.input(input);
  return {{view.dtype(), {}},
          [view](const Dims&) { return view.load(Dims(view.shape().size(), cast(u32, 0))); }};
}

std::size_t axis_of(const OpCall& call, const std::string& input, std::int64_t axis) {
  const Dims& shape = call.type(input).shape;
  const std::int64_t rank = std::max<std::int64_t>(std::ssize(shape), 1);
  if (axis >= -rank && axis < rank) return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
  throw Error(ErrorCode::invalid_argument,
              fmt::format("`{}` is {}, and has no axis {}", input, format(shape), axis),
              fmt::format("give an axis from {} to {}.", -rank, rank - 1));
}

std::vector<std::size_t> axes_of(const OpCall& call, const std::string& input) {
  std::vector<std::size_t> axes;
  for (const std::int64_t given : call.attributes().integers("axes")) {
    const std::size_t axis = axis_of(call, input, given);
    expect_attribute(call, "axes", std::ranges::count(axes, axis) == 0, "a list in which no axis repeats");
    axes.push_back(axis);
  }
  return axes;
}

Dims around(const Dims& shape, std::size_t axis) {
  if (shape.empty()) return Dims(3, cast(u32, 1));
  const std::span<const Expr> dims = shape;
  return {product(dims.first(axis)), shape[axis], product(dims.subspan(axis + 1))};
}

Dims replaced(Dims dims, std::size_t axis, const Expr& dim) {
  if (!dims.empty()) dims[axis] = cast(u32, dim);
  return dims;
}

}  // namespace kiln::ops
