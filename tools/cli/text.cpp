#include "tools/cli/text.h"

#include <algorithm>

#include <fmt/core.h>

namespace kiln::cli {

namespace {

constexpr std::size_t max_shown = 256;
constexpr std::size_t max_on_one_line = 16;

/// How many items to show at each end of each axis. Inner axes get their share first.
std::vector<std::size_t> ends_shown(const Tensor& tensor) {
  std::vector<std::size_t> ends(tensor.rank(), max_shown);
  if (tensor.size() <= max_shown) return ends;
  std::size_t shown = 1;
  for (std::size_t axis = tensor.rank(); axis-- > 0;) {
    ends[axis] = shown * 8 <= max_shown / 4 ? 4 : shown * 2 <= max_shown ? 1 : 0;
    shown *=
        std::min(static_cast<std::size_t>(tensor.shape()[axis]), std::max<std::size_t>(2 * ends[axis], 1));
  }
  return ends;
}

std::string format_axis(const Tensor& tensor, const std::vector<std::size_t>& ends, std::size_t axis,
                        std::size_t start) {
  if (axis == tensor.rank()) return tensor.get(start).to_string();
  const auto dim = static_cast<std::size_t>(tensor.shape()[axis]);
  const auto stride = static_cast<std::size_t>(tensor.strides()[axis]);
  const std::size_t head = std::max<std::size_t>(ends[axis], 1);
  std::vector<std::string> items;
  for (std::size_t i = 0; i < dim; ++i) {
    if (i == head && dim > head + ends[axis]) {
      items.emplace_back("...");
      i = dim - ends[axis] - 1;
    } else {
      items.push_back(format_axis(tensor, ends, axis + 1, start + i * stride));
    }
  }
  const bool one_line = axis + 1 == tensor.rank() || tensor.size() <= max_on_one_line;
  return "[" + join(items, one_line ? ", " : ",\n" + std::string(axis + 3, ' ')) + "]";
}

}  // namespace

std::string format_elements(const Tensor& tensor) {
  return tensor.size() == 0 ? "[]" : format_axis(tensor, ends_shown(tensor), 0, 0);
}

}  // namespace kiln::cli
