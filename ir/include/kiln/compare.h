#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include <kiln/arguments.h>
#include <kiln/tensor.h>

namespace kiln {

/// How far a result may be from what is expected. A float `a` agrees with an expected `e` if
///
///     |a - e| <= atol + rtol * |e| + of_largest * (the largest finite |e| in that tensor),
///
/// and an integer if |a - e| <= atol. An infinity agrees only with itself, and a NaN with any NaN.
/// With all three 0 the bits must be the same, so -0 then differs from +0.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
  double of_largest = 0;

  bool is_exact() const { return rtol == 0 && atol == 0 && of_largest == 0; }
};

/// How one tensor fails to agree.
struct Difference {
  std::string name;
  std::string message;    ///< In words, with the first and the worst element.
  std::size_t count = 0;  ///< Elements that differ; 0 if the tensor is missing, or of another type or shape.
  std::size_t first = 0;  ///< Flat positions.
  std::size_t worst = 0;
};

/// Holds each expected tensor against the actual one of its name, and returns the first that does not agree.
std::optional<Difference> compare(const TensorMap& actual, const TensorMap& expected,
                                  const Tolerance& tolerance = {});

}  // namespace kiln
