#include <kiln/compare.h>

#include <cmath>
#include <cstring>
#include <limits>

#include <fmt/core.h>

#include "ir/runtime/layout.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"

namespace kiln {

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double largest_finite(const Tensor& tensor) {
  double largest = 0;
  for (std::size_t i = 0, count = tensor.size(); i < count; ++i) {
    const double magnitude = std::abs(tensor.get(i).to_double());
    if (magnitude < infinity) largest = std::max(largest, magnitude);
  }
  return largest;
}

/// Exact before it is rounded, so that two 64-bit integers that differ are never 0 apart.
double integer_distance(Scalar a, Scalar b) {
  const bool a_is_less = is_signed(a.type()) ? a.to_int() < b.to_int() : a.bits() < b.bits();
  const std::uint64_t difference = a.cast(u64).bits() - b.cast(u64).bits();
  return static_cast<double>(a_is_less ? -difference : difference);
}

/// By how much two elements are further apart than they may be; nothing if they agree.
std::optional<double> excess(Scalar actual, Scalar expected, const Tolerance& tolerance, double largest) {
  if (actual == expected) return std::nullopt;
  double over = 0;
  if (is_float(expected.type())) {
    const double a = actual.to_double();
    const double e = expected.to_double();
    if (std::isnan(a) && std::isnan(e)) return std::nullopt;
    if (!std::isfinite(a) || !std::isfinite(e)) return infinity;
    over = std::abs(a - e) - (tolerance.atol + tolerance.rtol * std::abs(e) + tolerance.of_largest * largest);
  } else {
    over = integer_distance(actual, expected) - tolerance.atol;
  }
  return over > 0 || tolerance.is_exact() ? std::optional(over) : std::nullopt;
}

std::string describe_element(const std::string& name, const Tensor& actual, const Tensor& expected,
                             std::size_t position) {
  Shape index(expected.rank());
  auto rest = static_cast<std::int64_t>(position);
  for (std::size_t axis = index.size(); axis-- > 0; rest /= expected.shape()[axis]) {
    index[axis] = rest % expected.shape()[axis];
  }
  return fmt::format("{}{} is {}, not {}", name, ir::format_shape(index), actual.get(position).to_string(),
                     expected.get(position).to_string());
}

std::optional<Difference> compare_elements(const std::string& name, const Tensor& actual,
                                           const Tensor& expected, const Tolerance& tolerance) {
  if (std::memcmp(actual.bytes().data(), expected.bytes().data(), expected.bytes().size()) == 0) {
    return std::nullopt;
  }
  const double largest = tolerance.of_largest > 0 ? largest_finite(expected) : 0;
  Difference difference{name, ""};
  double worst = -infinity;
  for (std::size_t i = 0, count = expected.size(); i < count; ++i) {
    const std::optional<double> over = excess(actual.get(i), expected.get(i), tolerance, largest);
    if (!over) continue;
    if (difference.count++ == 0) difference.first = i;
    if (*over > worst) difference.worst = i;
    worst = std::max(worst, *over);
  }
  if (difference.count == 0) return std::nullopt;
  difference.message =
      fmt::format("{} ({} of {} elements differ", describe_element(name, actual, expected, difference.first),
                  difference.count, expected.size());
  if (difference.worst != difference.first) {
    difference.message += "; at worst, " + describe_element(name, actual, expected, difference.worst);
  }
  difference.message += ")";
  return difference;
}

}  // namespace

std::optional<Difference> compare(const TensorMap& actual, const TensorMap& expected,
                                  const Tolerance& tolerance) {
  const ir::DefaultFloatMode mode;
  for (const auto& [name, want] : expected) {
    if (!actual.contains(name)) return Difference{name, fmt::format("`{}` is missing", name)};
    const Tensor& got = actual[name];
    if (got.dtype() != want.dtype() || got.shape() != want.shape()) {
      return Difference{name,
                        fmt::format("`{}` is {}, not {}", name, ir::format_type(got.dtype(), got.shape()),
                                    ir::format_type(want.dtype(), want.shape()))};
    }
    if (auto difference =
            compare_elements(name, ir::dense_on_host(got), ir::dense_on_host(want), tolerance)) {
      return difference;
    }
  }
  return std::nullopt;
}

}  // namespace kiln
