#pragma once

// The tiled kernels read a padded copy of their source, laid out so that each tap is a plain offset.
//
// Along one axis, the copy has a few planes, and position u of tap t reads element `u + shift(t)` of
// `plane(t)`. In the forward pass there is a plane for each residue of the stride that some tap reads. For
// the input gradient there is one, and it is the result that is split by residue, into phases that have
// different taps. The lines of all images lie end to end, and the zeros between two lines pad both, so lanes
// can run straight through them: those that land between the lines compute what nobody stores.

#include <cstdint>
#include <optional>
#include <string>

#include "ops/library/conv/conv2d.h"

namespace kiln::ops::conv {

struct Tap {
  Expr index;  ///< In the weights.
  Expr plane;
  Expr shift;
  std::optional<Expr> exists = {};  ///< Absent if it always does.
};

/// How one axis of a result reads one axis of a source.
class AxisPlan {
 public:
  enum class Pass : std::uint8_t { forward, backward };

  /// What the taps of one phase have in common.
  struct Phase {
    Expr last_tap;
    Expr first_shift;
    Expr has_taps;
  };

  AxisPlan(Builder& builder, const Axis& axis, Pass pass);

  const Expr& sources() const { return pass_ == Pass::forward ? axis_.input : axis_.output; }
  const Expr& results() const { return pass_ == Pass::forward ? axis_.output : axis_.input; }
  /// Position u of phase p is result `u * spacing() + p`.
  std::int64_t spacing() const { return pass_ == Pass::forward ? 1 : axis_.stride; }
  std::int64_t phases() const;
  const Expr& positions() const { return positions_; }
  /// The most taps in a phase.
  std::int64_t taps() const;
  std::int64_t planes() const { return planes_; }
  /// The elements from one line of a plane to the next.
  const Expr& pitch() const { return pitch_; }
  /// No shift is more than this, even that of a tap which does not exist.
  std::int64_t max_shift() const;

  /// The source of an element of a plane. It is past the last, or has wrapped, for padding.
  Expr source_of(const Expr& plane, const Expr& element) const;
  Phase phase(Kernel& k, const Expr& number) const;
  Tap tap(const Phase& phase, const Expr& number) const;
  /// In the forward pass, which has one phase.
  Tap tap(const Expr& number) const;

 private:
  /// The first gradient that a tap of the backward pass reads, plus `margin_`.
  Expr first_gradient(const Expr& tap) const;

  Axis axis_;
  Pass pass_;
  std::int64_t period_;  // Taps this far apart read the same residue,
  std::int64_t hop_;     // this many elements of a plane apart.
  std::int64_t margin_;
  std::int64_t planes_;
  std::int64_t origin_ = 0;  // The gradient in element 0 of the backward pass's plane.
  std::int64_t reach_ = 0;   // The largest shift of a tap.
  bool plane_per_tap_ = false;
  Expr positions_;
  Expr pitch_;
};

/// The padded copy of an input or of an output's gradient.
class Planes {
 public:
  /// Plans the copy.
  Planes(Builder& builder, const Geometry& geometry, AxisPlan::Pass pass);

  const AxisPlan& y() const { return y_; }
  const AxisPlan& x() const { return x_; }
  /// How many positions the lines of all images hold.
  const Expr& length() const { return length_; }

  /// Adds the kernel that makes the copy. Positions up to `overrun` past `length()` can then be read.
  void pack(const OpCall& call, const std::string& name, const View& source, std::int64_t overrun);
  Expr load(const Expr& channel, const Tap& y, const Tap& x, const Expr& position,
            const Site& site = {}) const;

 private:
  AxisPlan y_;
  AxisPlan x_;
  Expr length_;
  std::optional<Array> elements_;
};

}  // namespace kiln::ops::conv
