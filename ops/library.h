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
void add_cumsum(Registry& registry);
void add_dropout(Registry& registry);
void add_gated_delta(Registry& registry);
void add_indexing(Registry& registry);
void add_ln_scale(Registry& registry);
void add_losses(Registry& registry);
void add_matmul(Registry& registry);
void add_movement(Registry& registry);
void add_optimizers(Registry& registry);
void add_pad(Registry& registry);
void add_reductions(Registry& registry);
void add_topk(Registry& registry);
void add_unary_ops(Registry& registry);

}  // namespace kiln::ops
