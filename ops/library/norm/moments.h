#pragma once

// What the normalisations share: a row's mean and variance, the gradient through them, and a weight and a
// bias.

#include <optional>
#include <string>

#include "ops/tiling/rows/rows.h"

namespace kiln::ops {

/// The mean is taken twice, the second time of what the first left over. So neither a large mean nor the
/// rounding of a long sum reaches the result.
struct Moments {
  Line rough_mean;
  Line deviation;  ///< From the rough mean.
  Line correction;
  Line variance;  ///< Without Bessel's correction.
  Line rstd;      ///< 1 / sqrt(variance + eps)
  Line normalized;

  Moments(const Rows& rows, const Line& x, const Line& eps);

  /// The sum of `terms * normalized`, which needs no pass of its own. `sum` is that of the terms.
  Line sum_with_normalized(const Line& terms, const Line& sum) const {
    return (row_sum(terms * deviation) - correction * sum) * rstd;
  }
};

/// The gradient of `x` over `rstd`, from that of `normalized`.
struct MomentsGradient {
  Line sum;
  Line sum_with_normalized;
  Line unscaled;

  MomentsGradient(const Rows& rows, const Moments& moments, const Line& gradient);
};

/// The attribute `eps`, in the type to compute in.
Expr epsilon(const OpCall& call);
inline AttributeInfo eps_attribute() {
  return {"eps", Attribute::Kind::number, 1e-5, "Added to the variance."};
}

/// The optional inputs, such as `weight` and `bias`, that have one shape: that of a row, or one number for
/// each channel. With a half `input` they may be f32.
class Parameters {
 public:
  /// `reason` says where `shape` comes from. `spread` has its elements, and broadcasts to the rows' shape.
  Parameters(const OpCall& call, Dims shape, std::string reason, Dims spread)
      : call_(call), shape_(std::move(shape)), reason_(std::move(reason)), spread_(std::move(spread)) {}

  std::optional<Line> load(Rows& rows, const std::string& name) const;
  /// A result with the type of the input `like`, which is given.
  Sink output(const std::string& name, const std::string& like) const;
  /// `x * weight + bias`, as far as those are given.
  Line affine(Rows& rows, const Line& x) const;
  /// `x * weight`, likewise.
  Line weighted(Rows& rows, const Line& x) const;

 private:
  void check(const std::string& name) const;

  const OpCall& call_;
  Dims shape_;
  std::string reason_;
  Dims spread_;
};

/// The shape of an `input` that is `[batch, channels, ...]`, with its further axes as one.
Dims batch_channels_pixels(const OpCall& call);

}  // namespace kiln::ops
