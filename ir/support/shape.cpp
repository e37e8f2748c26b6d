#include "ir/support/shape.h"

namespace kiln::ir {

std::string format_shape(std::span<const std::int64_t> shape) {
  std::string text = "[";
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(shape[i]);
  }
  return text + "]";
}

std::vector<std::int64_t> dense_strides(std::span<const std::int64_t> shape) {
  std::vector<std::int64_t> strides;
  dense_strides(shape, strides);
  return strides;
}

void dense_strides(std::span<const std::int64_t> shape, std::vector<std::int64_t>& strides) {
  strides.resize(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    // Only an empty shape can overflow, and its strides are never used.
    if (__builtin_mul_overflow(stride, shape[axis], &stride)) stride = 0;
  }
}

std::string format_type(DType type, std::span<const std::int64_t> shape) {
  return std::string(name_of(type)) + format_shape(shape);
}

}  // namespace kiln::ir
