#include "ir/runtime/layout.h"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/support/access.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

using detail::Access;

constexpr std::uint64_t max_elements = std::uint64_t{1} << 59;

template <std::size_t width>
void copy_row(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step,
              std::int64_t count) {
  constexpr auto bytes = static_cast<std::int64_t>(width);
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, static_cast<std::size_t>(count) * width);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step * bytes, from + i * from_step * bytes, width);
  }
}

/// Both tensors have at least one axis and one element; the pointers are host images of their extents.
void copy_strided(const Tensor& from, const std::byte* source, const Tensor& to, std::byte* target) {
  const auto width = static_cast<std::int64_t>(size_of(from.dtype()));
  const auto row = width == 1   ? copy_row<1>
                   : width == 2 ? copy_row<2>
                   : width == 4 ? copy_row<4>
                                : copy_row<8>;
  const Shape& shape = from.shape();
  Shape index(shape.size() - 1, 0);
  for (std::size_t rows = from.size() / static_cast<std::size_t>(shape.back()); rows > 0; --rows) {
    row(source, from.strides().back(), target, to.strides().back(), shape.back());
    for (std::size_t axis = index.size(); axis-- > 0;) {
      const bool carries = index[axis] + 1 == shape[axis];
      const std::int64_t move = carries ? -index[axis] : 1;
      index[axis] += move;
      source += move * from.strides()[axis] * width;
      target += move * to.strides()[axis] * width;
      if (!carries) break;
    }
  }
}

/// The bytes of a tensor's extent, in host memory: its own, or a copy of a device's.
class HostImage {
 public:
  explicit HostImage(const Tensor& tensor) : region_(region_of(tensor)) {
    if (region_.memory->host() != nullptr) return;
    copy_ = detail::allocate_host(region_.bytes, nullptr);
    region_.memory->read(region_.offset, {data(), region_.bytes});
  }

  std::byte* data() const { return copy_ ? copy_->host() : region_.memory->host() + region_.offset; }
  void write_back() const {
    if (copy_) region_.memory->write(region_.offset, {data(), region_.bytes});
  }

 private:
  detail::Region region_;
  std::shared_ptr<detail::Memory> copy_;
};

}  // namespace

std::optional<std::uint64_t> count_elements(const Shape& shape) {
  if (std::ranges::any_of(shape, [](std::int64_t dim) { return dim < 0; })) return std::nullopt;
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::uint64_t count = 1;
  for (const std::int64_t dim : shape) {
    if (__builtin_mul_overflow(count, dim, &count) || count > max_elements) return std::nullopt;
  }
  return count;
}

std::size_t dense_bytes(DType type, const Shape& shape) {
  if (const auto count = count_elements(shape)) return *count * size_of(type);
  throw Error(ErrorCode::invalid_size, fmt::format("no tensor can have the shape {}", format_shape(shape)),
              "use dimensions that are not negative, and whose product does not overflow.");
}

std::size_t extent_of(const Tensor& tensor) {
  if (tensor.size() == 0) return 0;
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
    last += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  }
  return static_cast<std::size_t>(last) + 1;
}

detail::Region region_of(const Tensor& tensor) {
  return {Access::memory(tensor), Access::byte_offset(tensor), extent_of(tensor) * size_of(tensor.dtype())};
}

bool repeats_elements(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] > 1) axes.emplace_back(tensor.strides()[axis], tensor.shape()[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

std::string how_to_convert(DType type) {
  const char* kind = type == bf16 ? "bfloat" : is_float(type) ? "float" : is_signed(type) ? "int" : "uint";
  const std::string python = type == boolean ? "bool" : fmt::format("{}{}", kind, 8 * size_of(type));
  const std::string numpy = type == bf16 ? "" : fmt::format("`.astype(\"{}\")` in NumPy, ", python);
  return fmt::format(
      "nothing is converted silently; use `{}:[...]` for a list, {}`.to(torch.{})` in PyTorch or "
      "`.cast(kiln::{})` in C++.",
      name_of(type), numpy, python, type == boolean ? "boolean" : name_of(type));
}

Tensor tensor_on(std::shared_ptr<detail::Memory> memory, std::size_t byte_offset, DType type, Shape shape,
                 Shape strides) {
  return Access::make<Tensor>(std::move(memory), byte_offset, type, std::move(shape), std::move(strides));
}

Tensor tensor_on(std::shared_ptr<detail::Memory> memory, std::size_t byte_offset, DType type, Shape shape) {
  Shape strides = dense_strides(shape);
  return tensor_on(std::move(memory), byte_offset, type, std::move(shape), std::move(strides));
}

void expect_writable(const Tensor& tensor, std::string_view what) {
  if (!Access::memory(tensor)->is_read_only()) return;
  throw Error(ErrorCode::invalid_argument, fmt::format("{} is read-only, and cannot be written", what),
              "give a copy of it, or memory that may be changed.");
}

void copy_elements(const Tensor& from, const Tensor& to) {
  if (from.size() == 0) return;
  if (!from.is_contiguous() || !to.is_contiguous()) {
    const HostImage source(from);
    const HostImage target(to);
    copy_strided(from, source.data(), to, target.data());
    target.write_back();
  } else if (is_dense_on_host(to)) {
    Access::memory(from)->read(Access::byte_offset(from), to.bytes());
  } else if (!is_dense_on_host(from) && Access::memory(from)->driver() == Access::memory(to)->driver()) {
    Access::memory(to)->copy(Access::byte_offset(to), region_of(from));
  } else {
    const HostImage source(from);
    Access::memory(to)->write(Access::byte_offset(to), {source.data(), from.size() * size_of(from.dtype())});
  }
}

bool is_dense_on_host(const Tensor& tensor) {
  return Access::memory(tensor)->host() != nullptr && tensor.is_contiguous();
}

Tensor dense_on_host(const Tensor& tensor) {
  if (!is_dense_on_host(tensor)) return tensor.to_host();
  Access::memory(tensor)->throw_recorded_fault();
  return tensor;
}

}  // namespace kiln::ir

kiln::Tensor kiln::detail::make_tensor(std::shared_ptr<Memory> memory, DType type, Shape shape, Shape strides,
                                       std::int64_t offset) {
  using namespace ir;
  const bool is_empty = dense_bytes(type, shape) == 0;
  if (strides.empty()) strides = dense_strides(shape);
  const auto refusal = [&](const std::string& problem, const std::string& fix) {
    return Error(ErrorCode::invalid_argument,
                 fmt::format("the memory to borrow for {} {}", format_type(type, shape), problem), fix);
  };
  if (strides.size() != shape.size() || offset < 0 ||
      std::ranges::any_of(strides, [](auto n) { return n < 0; })) {
    throw refusal(fmt::format("is given the strides {} and the offset {}", format_shape(strides), offset),
                  "give a stride for each axis, or none; neither they nor the offset may be negative.");
  }
  if (is_empty) return tensor_on(std::move(memory), 0, type, std::move(shape));
  const auto [space, start] = memory->place();
  if (const bool is_null = space == 0 && start == 0; is_null || start % size_of(type) != 0) {
    throw refusal(is_null ? "is null" : "is misaligned",
                  fmt::format("give an address that is a non-zero multiple of {}.", size_of(type)));
  }
  std::int64_t last = offset;
  bool overflows = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t span = 0;
    overflows |= __builtin_mul_overflow(shape[axis] - 1, strides[axis], &span);
    overflows |= __builtin_add_overflow(last, span, &last);
  }
  if (overflows || static_cast<std::uint64_t>(last) >= memory->size() / size_of(type)) {
    throw refusal(fmt::format("has only {} bytes", memory->size()),
                  "give the size of all the memory that the shape, the strides and the offset reach.");
  }
  const std::size_t first = static_cast<std::size_t>(offset) * size_of(type);
  return tensor_on(std::move(memory), first, type, std::move(shape), std::move(strides));
}
