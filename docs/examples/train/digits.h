#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <kiln/tensor.h>

inline constexpr std::int64_t side = 8;
inline constexpr std::int64_t classes = 10;

struct Digits {
  kiln::Tensor images;  ///< f32[count, 1, side, side]
  kiln::Tensor labels;  ///< i64[count]

  /// Throws unless the file holds enough valid ones to hold a fifth out.
  static Digits read(const std::string& path);

  std::int64_t count() const { return labels.shape()[0]; }
  /// A copy of those at these positions.
  Digits pick(std::span<const std::int64_t> positions) const;
};
