#include "ops/library.h"

namespace kiln {

Registry Registry::builtin() {
  Registry registry;
  ops::add_binary_ops(registry);
  ops::add_conv2d(registry);
  ops::add_gated_delta(registry);
  ops::add_ln_scale(registry);
  ops::add_matmul(registry);
  ops::add_smooth_l1(registry);
  return registry;
}

}  // namespace kiln
