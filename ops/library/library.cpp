#include "ops/library/library.h"

namespace kiln {

namespace ops {
void add_attention(Registry& registry);
void add_batch_norm(Registry& registry);
void add_binary_ops(Registry& registry);
void add_conv2d(Registry& registry);
void add_conv_transpose2d(Registry& registry);
void add_cross_entropy(Registry& registry);
void add_cumsum(Registry& registry);
void add_dropout(Registry& registry);
void add_gated_delta(Registry& registry);
void add_group_norm(Registry& registry);
void add_indexing(Registry& registry);
void add_layer_norms(Registry& registry);
void add_ln_scale(Registry& registry);
void add_losses(Registry& registry);
void add_matmul(Registry& registry);
void add_movement(Registry& registry);
void add_optimizers(Registry& registry);
void add_pad(Registry& registry);
void add_pooling(Registry& registry);
void add_quantized(Registry& registry);
void add_reductions(Registry& registry);
void add_rope(Registry& registry);
void add_softmax(Registry& registry);
void add_topk(Registry& registry);
void add_unary_ops(Registry& registry);
void add_update_slice(Registry& registry);
}  // namespace ops

Registry Registry::builtin() {
  Registry registry;
  ops::add_attention(registry);
  ops::add_batch_norm(registry);
  ops::add_binary_ops(registry);
  ops::add_conv2d(registry);
  ops::add_conv_transpose2d(registry);
  ops::add_cross_entropy(registry);
  ops::add_cumsum(registry);
  ops::add_dropout(registry);
  ops::add_gated_delta(registry);
  ops::add_group_norm(registry);
  ops::add_indexing(registry);
  ops::add_layer_norms(registry);
  ops::add_ln_scale(registry);
  ops::add_losses(registry);
  ops::add_matmul(registry);
  ops::add_movement(registry);
  ops::add_optimizers(registry);
  ops::add_pad(registry);
  ops::add_pooling(registry);
  ops::add_quantized(registry);
  ops::add_reductions(registry);
  ops::add_rope(registry);
  ops::add_softmax(registry);
  ops::add_topk(registry);
  ops::add_unary_ops(registry);
  ops::add_update_slice(registry);
  return registry;
}

}  // namespace kiln
