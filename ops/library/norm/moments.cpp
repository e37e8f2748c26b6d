#include "ops/library/norm/moments.h"

#include <fmt/core.h>

#include "ops/core/operands.h"
#include "ops/core/shapes.h"

namespace kiln::ops {

namespace {

/// It keeps a NaN.
Line at_least_zero(const Line& x) { return select(x < 0, 0, x); }

}  // namespace

Moments::Moments(const Rows& rows, const Line& x, const Line& eps)
    : rough_mean(row_sum(x) / rows.count()),
      deviation(x - rough_mean),
      correction(row_sum(deviation) / rows.count()),
      variance(at_least_zero(row_sum(deviation * deviation) / rows.count() - correction * correction)),
      rstd(rsqrt(variance + eps)),
      normalized((deviation - correction) * rstd) {}

MomentsGradient::MomentsGradient(const Rows& rows, const Moments& moments, const Line& gradient)
    : sum(row_sum(gradient)),
      sum_with_normalized(moments.sum_with_normalized(gradient, sum)),
      unscaled(fma(moments.normalized, -sum_with_normalized / rows.count(), gradient - sum / rows.count())) {}

Expr epsilon(const OpCall& call) {
  const double eps = call.attributes().number("eps");
  expect_attribute(call, "eps", eps >= 0, "0 or more");
  return cast(compute_type(call.type("input").dtype), eps);
}

void Parameters::check(const std::string& name) const {
  if (call_.type(name).dtype != compute_type(call_.type("input").dtype))
    call_.expect_same_dtype(name, "input");
  call_.expect_shape(name, shape_, reason_);
}

std::optional<Line> Parameters::load(Rows& rows, const std::string& name) const {
  if (!call_.has(name)) return std::nullopt;
  check(name);
  return rows.input(call_.input(name).reshape(spread_));
}

Sink Parameters::output(const std::string& name, const std::string& like) const {
  check(like);
  return call_.output(name, {call_.type(like).dtype, shape_}).reshape(spread_);
}

Line Parameters::affine(Rows& rows, const Line& x) const {
  const std::optional<Line> weight = load(rows, "weight");
  const std::optional<Line> bias = load(rows, "bias");
  if (!weight) return bias ? x + *bias : x;
  return bias ? fma(x, *weight, *bias) : x * *weight;
}

Line Parameters::weighted(Rows& rows, const Line& x) const {
  const std::optional<Line> weight = load(rows, "weight");
  return weight ? x * *weight : x;
}

Dims batch_channels_pixels(const OpCall& call) {
  call.expect_float("input");
  const Dims& shape = call.type("input").shape;
  if (shape.size() >= 2) return around(shape, 1);
  throw Error(
      ErrorCode::shape_mismatch,
      fmt::format("`input` must have rank 2 or more, but is {}, of rank {}", format(shape), shape.size()),
      "reshape `input` to [batch, channels, ...].");
}

}  // namespace kiln::ops
