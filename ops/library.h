#pragma once

// Kiln's own ops: each family is one file, and one line here and in library.cpp.

#include <kiln/registry.h>

namespace kiln::ops {

/// For fixtures: an f32 tensor, of rank 1 unless a shape is given.
inline Tensor floats(const std::vector<float>& values) { return Tensor::of(values); }
inline Tensor floats(const std::vector<float>& values, Shape shape) {
  return Tensor::of(values, std::move(shape));
}

void add_binary_ops(Registry& registry);
void add_conv2d(Registry& registry);
void add_gated_delta(Registry& registry);
void add_ln_scale(Registry& registry);
void add_matmul(Registry& registry);
void add_smooth_l1(Registry& registry);

}  // namespace kiln::ops
