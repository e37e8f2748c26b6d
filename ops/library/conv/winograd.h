#pragma once

// 3x3 convolutions of stride 1 on the CPU, by Winograd's F(2x2, 3x3): 16 products for a tile, not 36.
//
//   result = At ((G weight Gt) * (Bt source B)) A
//   weights' gradient = Gt (the sum over the tiles of (A gradient At) * (Bt input B)) G
//
// The matrices hold only 0, 1, -1 and halves, so small integers still give exact results. Summed over the
// channels or over the tiles, each of the 16 points of `*` is a matrix product.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "ops/core/shapes.h"
#include "ops/library/conv/conv2d.h"

namespace kiln::ops::conv::f2x3 {

using Line = std::vector<Expr>;
using Transform = Line (*)(const Line&);

inline Line bt(const Line& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; }
inline Line a(const Line& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }
inline Line at(const Line& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }
inline Line g(const Line& w) {
  const Expr ends = w[0] + w[2];
  return {w[0], (ends + w[1]) * 0.5, (ends - w[1]) * 0.5, w[2]};
}
inline Line gt(const Line& s) {
  const Expr middle = (s[1] + s[2]) * 0.5;
  return {s[0] + middle, (s[1] - s[2]) * 0.5, middle + s[3]};
}

/// Applies `transform` along both axes of a square, and visits the result in row-major order.
inline void both_ways(Kernel& k, Transform transform, std::size_t side,
                      const std::function<Expr(std::size_t i, std::size_t j)>& element,
                      const std::function<void(std::size_t position, const Expr& value)>& visit) {
  std::vector<Line> square(side);
  for (std::size_t i = 0; i < side * side; ++i)
    square[i / side].push_back(k.let("x", element(i / side, i % side)));
  for (Line& row : square) row = transform(row);
  const std::size_t length = square[0].size();
  for (std::size_t j = 0; j < length; ++j) {
    Line column;
    for (const Line& row : square) column.push_back(row[j]);
    column = transform(column);
    for (std::size_t i = 0; i < length; ++i) visit(i * length + j, column[i]);
  }
}

inline constexpr std::int64_t points = 16;
/// With so many channels on each side, all that a workgroup uses stays in the second-level cache.
inline constexpr std::int64_t max_channels = 64;

/// Channels for a workgroup: a multiple of `unit` that cuts `channels` evenly.
inline std::int64_t block_of(std::int64_t channels, std::int64_t unit) {
  return evened(ceil_div(channels, unit), max_channels / unit) * unit;
}

inline std::int64_t tiles_of(const Geometry& geometry, const Expr& height, const Expr& width) {
  constexpr std::int64_t usual_batch = 8;
  return fixed(geometry.batch).value_or(usual_batch) * ceil_div(*fixed(height), 2) *
         ceil_div(*fixed(width), 2);
}

/// Visits each channel of the block that this invocation owns, up to a whole number of vectors.
inline void own_channels(Kernel& k, const Expr& count, std::int64_t lanes,
                         const std::function<void(const Expr&)>& visit) {
  k.for_("vector", 0, ceil_div(count, lanes),
         [&](const Expr& vector) { visit(vector * lanes + k.local_id.x); });
}

void weight_gradient(const OpCall& call, const Geometry& geometry, const ForWeight& tensors);

}  // namespace kiln::ops::conv::f2x3
