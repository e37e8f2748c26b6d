#pragma once

// What kiln's own ops and the graph know of a View or a Sink, beyond what users' ops do.

#include <cstddef>
#include <functional>
#include <type_traits>

#include <kiln/view.h>

namespace kiln::detail {

struct ViewAccess {
  /// Otherwise each load or store may compute something.
  static bool is_array(const Window& window) { return window.array_.has_value(); }
  static const std::optional<Array>& array(const Window& window) { return window.array_; }
  /// None, unless the window is an array that has strides.
  static Dims strides(const Window& window);
  /// Whether it is an array that is known to be contiguous along the last axis (1), or the one before (2).
  static bool runs_along(const Window& window, std::size_t from_end = 1);

  /// The narrowest type that is known to hold each element: that of the halves which it only widens, if so.
  static DType stored_type(const View& view) { return view.widened_from_.value_or(view.dtype()); }
  static View widened_from(View view, DType type) {
    view.widened_from_ = type;
    return view;
  }

  /// The window, with a better way to reshape it than dividing indices. `is_free` makes it count as dense.
  template <class Kind>
  static Kind reshaped_by(Kind window, std::type_identity_t<std::function<Kind(const Dims&)>> reshape,
                          bool is_free) {
    window.reshape_ = std::move(reshape);
    window.reshapes_freely_ = is_free;
    return window;
  }
};

}  // namespace kiln::detail
