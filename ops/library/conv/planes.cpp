#include "ops/library/conv/planes.h"

#include <algorithm>
#include <numeric>

#include "ops/core/shapes.h"
#include "ops/tiling/product.h"

namespace kiln::ops::conv {

namespace {

/// `a` may be negative.
std::int64_t divide_up(std::int64_t a, std::int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

}  // namespace

AxisPlan::AxisPlan(Builder& builder, const Axis& axis, Pass pass)
    : axis_(axis),
      pass_(pass),
      period_(axis.stride / std::gcd(axis.stride, axis.dilation)),
      hop_(axis.dilation / std::gcd(axis.stride, axis.dilation)),
      margin_(divide_up((axis.kernel - 1) * axis.dilation, axis.stride)),
      planes_(pass == Pass::forward ? std::min(axis.kernel, period_) : 1),
      positions_(settled(builder, "positions", ceil_div(results(), spacing()))) {
  // In every plane, the elements ahead of `lead` and those from `end` on are padding.
  std::int64_t lead = 0;
  Expr end;
  if (pass == Pass::forward) {
    reach_ = (axis.kernel - 1) / period_ * hop_;
    lead = divide_up(axis.padding - (planes_ - 1) * axis.dilation, axis.stride);
    end = ceil_div(axis.input + axis.padding, axis.stride);
  } else {
    origin_ = divide_up(axis.padding - (axis.kernel - 1) * axis.dilation, axis.stride);
    reach_ = divide_up(axis.padding, axis.stride) - origin_;
    lead = -origin_;
    end = origin_ < 0 ? axis.output + lead : axis.output - origin_;
  }
  // A line may stop at `end`, if what is read past it lies in the next line's lead.
  const std::int64_t unshared = reach_ - std::clamp<std::int64_t>(lead, 0, reach_);
  pitch_ = reach_ == 0 ? positions_
                       : settled(builder, "pitch", min(positions_ + reach_, max(end, positions_ + unshared)));

  // Taps that are far apart, or few positions, would leave the planes mostly unread.
  plane_per_tap_ = fixed(pitch_) && axis.kernel * *fixed(positions_) <= planes_ * *fixed(pitch_);
  if (!plane_per_tap_) return;
  planes_ = axis.kernel;
  pitch_ = positions_;
}

std::int64_t AxisPlan::phases() const { return std::min(spacing(), fixed(results()).value_or(spacing())); }

std::int64_t AxisPlan::taps() const {
  return pass_ == Pass::forward ? axis_.kernel : divide_up(axis_.kernel, period_);
}

std::int64_t AxisPlan::max_shift() const {
  return plane_per_tap_ ? 0 : reach_ + (spacing() > 1 ? (taps() - 1) * hop_ : 0);
}

Expr AxisPlan::first_gradient(const Expr& tap) const {
  return ceil_div(axis_.padding + margin_ * axis_.stride - tap * axis_.dilation, axis_.stride);
}

Expr AxisPlan::source_of(const Expr& plane, const Expr& element) const {
  if (pass_ == Pass::forward) return element * axis_.stride + plane * axis_.dilation - axis_.padding;
  if (plane_per_tap_) return element + first_gradient(plane) - margin_;
  return origin_ < 0 ? element - -origin_ : element + origin_;
}

AxisPlan::Phase AxisPlan::phase(Kernel& k, const Expr& number) const {
  const std::int64_t highest = axis_.kernel - 1;
  if (spacing() == 1) return {cast(u32, highest), cast(u32, 0), cast(boolean, true)};
  const Var found = k.var("tap", u32, axis_.kernel);
  k.for_("tap", std::max<std::int64_t>(0, axis_.kernel - period_), axis_.kernel, [&](const Expr& tap) {
    k.if_(tap * axis_.dilation % axis_.stride == (number + axis_.padding) % axis_.stride,
          [&] { found = tap; });
  });
  const Expr last = k.let("last_tap", min(found, highest));
  return {last, k.let("shift", min(first_gradient(last) - (margin_ + origin_), reach_)),
          k.let("has_taps", found <= highest)};
}

Tap AxisPlan::tap(const Expr& number) const {
  if (planes_ == axis_.kernel) return {number, number, cast(u32, 0)};
  return {number, number % period_, number / period_ * hop_};
}

Tap AxisPlan::tap(const Phase& phase, const Expr& number) const {
  if (pass_ == Pass::forward) return tap(number);
  Tap result{phase.last_tap - number * period_, cast(u32, 0), cast(u32, 0)};
  if (plane_per_tap_) {
    result.plane = result.index;
  } else {
    result.shift = phase.first_shift + number * hop_;
  }
  if (spacing() > 1 && fixed(number) != 0) result.exists = phase.last_tap >= number * period_;
  return result;
}

Planes::Planes(Builder& builder, const Geometry& geometry, AxisPlan::Pass pass)
    : y_(builder, geometry.y, pass),
      x_(builder, geometry.x, pass),
      length_(settled(builder, "length", product(Dims{geometry.batch, y_.pitch(), x_.pitch()}))) {}

void Planes::pack(const OpCall& call, const std::string& name, const View& source, std::int64_t overrun) {
  constexpr std::int64_t lines_per_group = 8;
  Builder& b = call.builder();
  const DType type = compute_type(source.dtype());
  const Expr& batch = source.shape()[0];
  const Expr& pitch = x_.pitch();
  const Expr lines =
      settled(b, "lines", batch * y_.pitch() + y_.max_shift() + ceil_div(x_.max_shift() + overrun, pitch));
  const Expr planes = settled(b, "planes", source.shape()[1] * (y_.planes() * x_.planes()));
  // An odd number of cache lines apart, planes are aligned and do not compete for one set of the cache.
  const Expr spacing = settled(b, "spacing", (ceil_div(lines * pitch, cache_line) / 2 * 2 + 1) * cache_line);
  elements_ = b.scratch(name, type, {source.shape()[1], y_.planes(), x_.planes(), spacing});
  const Array by_line =
      b.view(name + "_lines", type, {planes, lines, pitch}, *elements_, {{spacing, pitch, 1}});

  const std::int64_t lanes = simd_lanes(call.target());
  const std::int64_t piece = 64 * lanes;
  const Grid grid = {{lanes, lines_per_group},
                     {ceil_div(pitch, piece), ceil_div(lines, lines_per_group), planes}};
  b.kernel(name, grid, [&](Kernel& k) {
    const Expr line = k.global_id.y;
    const Expr plane = k.group_id.z;
    k.if_(line < lines, [&] {
      const Expr channel = k.let("channel", plane / (y_.planes() * x_.planes()));
      const Expr image = k.let("image", line / y_.pitch());
      const Expr row = k.let("row", y_.source_of(plane / x_.planes() % y_.planes(), line % y_.pitch()));
      const Expr begin = k.let("begin", k.group_id.x * piece);
      k.for_("x", begin + k.local_id.x, min(begin + piece, pitch), lanes, [&](const Expr& x) {
        const Expr column = k.let("column", x_.source_of(plane % x_.planes(), x));
        const Expr inside = image < batch && row < y_.sources() && column < x_.sources();
        by_line(plane, line, x) = select(inside, widened(source.load({image, channel, row, column})), 0);
      });
    });
  });
}

Expr Planes::load(const Expr& channel, const Tap& y, const Tap& x, const Expr& position,
                  const Site& site) const {
  return elements_->at({channel, y.plane, x.plane, position + (y.shift * x_.pitch() + x.shift)}, site);
}

}  // namespace kiln::ops::conv
