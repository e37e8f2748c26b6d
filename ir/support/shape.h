#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <kiln/dtype.h>

namespace kiln::ir {

/// Row-major strides, in elements.
std::vector<std::int64_t> dense_strides(std::span<const std::int64_t> shape);
void dense_strides(std::span<const std::int64_t> shape, std::vector<std::int64_t>& strides);
/// "[2, 3]"
std::string format_shape(std::span<const std::int64_t> shape);
/// "f32[2, 3]"
std::string format_type(DType type, std::span<const std::int64_t> shape);

}  // namespace kiln::ir
