#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kiln/error.h>

namespace kiln {

namespace detail {
struct Access;
}

/// A kernel, or the fill of a buffer. Kernels that repeat it in other layers are added in.
struct ProfileStep {
  std::string kernel;            ///< For a fill, "fill" and the buffer's name.
  std::vector<std::string> ops;  ///< Those whose work it does.
  Location location;
  std::size_t count = 0;  ///< How many are added up.
  double ms = 0;
  /// These two are estimates from the code. An element counts once if it is read, and once if it is written.
  double bytes = 0;
  std::optional<double> flops = 0;  ///< Absent where data decides how long a loop is.
};

/// Where the time of a run went. `Launch::profile` makes one.
class Profile {
 public:
  /// In the order in which they first run.
  const std::vector<ProfileStep>& steps() const { return steps_; }
  /// A table, the slowest step first.
  std::string to_text() const;
  /// Each kernel in turn, in the Trace Event Format, which Perfetto opens.
  std::string to_trace() const;

 private:
  friend struct detail::Access;
  using Timeline = std::vector<std::pair<std::size_t, double>>;  // A position in `steps_`, and milliseconds.
  Profile(std::vector<ProfileStep> steps, Timeline timeline)
      : steps_(std::move(steps)), timeline_(std::move(timeline)) {}

  std::vector<ProfileStep> steps_;
  Timeline timeline_;
};

}  // namespace kiln
