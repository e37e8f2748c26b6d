#include "ops/library.h"

namespace kiln {

Registry Registry::builtin() {
  Registry registry;
  ops::add_binary_ops(registry);
  ops::add_conv2d(registry);
  ops::add_cumsum(registry);
  ops::add_dropout(registry);
  ops::add_gated_delta(registry);
  ops::add_indexing(registry);
  ops::add_ln_scale(registry);
  ops::add_losses(registry);
  ops::add_matmul(registry);
  ops::add_movement(registry);
  ops::add_optimizers(registry);
  ops::add_pad(registry);
  ops::add_reductions(registry);
  ops::add_topk(registry);
  ops::add_unary_ops(registry);
  return registry;
}

}  // namespace kiln
