#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <kiln/arguments.h>
#include <kiln/error.h>

namespace kiln::test {

inline bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

/// What `action` throws. The test fails if it throws nothing, or an error without a `Fix:`.
Diagnostic error_of(const std::function<void()>& action);

/// Empty if both have the same names, types, shapes and bits (any NaN equals any other); otherwise the first
/// difference, in words. Write `CHECK_EQ(difference(a, b), "")`, so that a failure shows it.
std::string difference(const TensorMap& actual, const TensorMap& expected);

/// Seeded, the same everywhere: floats uniform in [-2, 2), integers over their whole range.
Tensor random_tensor(DType type, Shape shape, std::uint64_t seed);

}  // namespace kiln::test
