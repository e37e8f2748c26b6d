#include <kiln/tensor.h>

#include <bit>
#include <cstring>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/runtime/driver.h"
#include "ir/runtime/layout.h"
#include "ir/support/access.h"
#include "ir/support/messages.h"

namespace kiln {

namespace {

using detail::Access;

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of a Scalar's bits");

std::string type_of(const Tensor& tensor) { return ir::format_type(tensor.dtype(), tensor.shape()); }

std::size_t axis_of(const Tensor& tensor, int axis) {
  const auto rank = static_cast<int>(tensor.rank());
  if (axis >= -rank && axis < rank) return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
  throw Error(
      ErrorCode::invalid_argument, fmt::format("a tensor of {} has no axis {}", type_of(tensor), axis),
      rank == 0 ? "reshape it to have an axis." : fmt::format("use an axis from {} to {}.", -rank, rank - 1));
}

std::span<std::byte> element_of(const Tensor& tensor, std::size_t index) {
  const std::span<std::byte> bytes = tensor.bytes();
  const std::size_t width = size_of(tensor.dtype());
  if (index < bytes.size() / width) return bytes.subspan(index * width, width);
  throw Error(ErrorCode::invalid_argument,
              fmt::format("a tensor of {} has no element {}", type_of(tensor), index),
              fmt::format("use a flat position below {}.", tensor.size()));
}

Scalar read_element(DType type, const std::byte* element) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, size_of(type));
  return Scalar::from_bits(type, bits);
}

void write_element(Scalar value, std::byte* element) {
  const std::uint64_t bits = value.bits();
  std::memcpy(element, &bits, size_of(value.type()));
}

}  // namespace

Tensor::Tensor(DType type, Shape shape)
    : memory_(detail::allocate_host(ir::dense_bytes(type, shape), nullptr)),
      type_(type),
      shape_(std::move(shape)),
      strides_(ir::dense_strides(shape_)) {}

Tensor::Tensor(std::shared_ptr<detail::Memory> memory, std::size_t byte_offset, DType type, Shape shape,
               Shape strides)
    : memory_(std::move(memory)),
      byte_offset_(byte_offset),
      type_(type),
      shape_(std::move(shape)),
      strides_(std::move(strides)) {}

std::size_t Tensor::size() const {
  std::size_t count = 1;
  for (const std::int64_t dim : shape_) count *= static_cast<std::size_t>(dim);
  return count;
}

bool Tensor::is_contiguous() const {
  if (size() == 0) return true;
  std::int64_t stride = 1;
  for (std::size_t axis = rank(); axis-- > 0;) {
    if (shape_[axis] != 1 && strides_[axis] != stride) return false;
    stride *= shape_[axis];
  }
  return true;
}

std::string Tensor::device() const {
  return Access::memory(*this)->host() != nullptr ? "cpu" : Access::memory(*this)->driver()->name();
}

Tensor Tensor::reshape(Shape shape) const {
  if (ir::count_elements(shape) != size()) {
    throw Error(
        ErrorCode::shape_mismatch,
        fmt::format("a tensor of {} cannot be reshaped to {}", type_of(*this), ir::format_shape(shape)),
        fmt::format("use a shape of {} elements.", size()));
  }
  if (!is_contiguous()) {
    throw Error(ErrorCode::invalid_argument, "a tensor that is not contiguous cannot be reshaped",
                "make a dense copy first, with `to_host` or `Device::upload`.");
  }
  return ir::tensor_on(memory_, byte_offset_, type_, std::move(shape));
}

Tensor Tensor::transpose(int axis_a, int axis_b) const {
  const std::size_t a = axis_of(*this, axis_a);
  const std::size_t b = axis_of(*this, axis_b);
  Tensor view = *this;
  std::swap(view.shape_[a], view.shape_[b]);
  std::swap(view.strides_[a], view.strides_[b]);
  return view;
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  const std::size_t a = axis_of(*this, axis);
  if (start < 0 || start > stop || stop > shape_[a] || step < 1) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("axis {} of a tensor of {} has no slice {}..{} step {}", axis, type_of(*this),
                            start, stop, step),
                fmt::format("keep 0 <= start <= stop <= {}, and the step positive.", shape_[a]));
  }
  Tensor view = *this;
  view.shape_[a] = start == stop ? 0 : (stop - start - 1) / step + 1;
  if (view.size() == 0) return view;
  view.byte_offset_ += static_cast<std::size_t>(start * strides_[a]) * size_of(type_);
  if (view.shape_[a] > 1) view.strides_[a] *= step;
  return view;
}

Tensor Tensor::expand(Shape shape) const {
  bool fits = shape.size() >= rank() && ir::count_elements(shape).has_value();
  Shape strides(shape.size(), 0);
  for (std::size_t axis = 0; fits && axis < rank(); ++axis) {
    const std::size_t to = shape.size() - rank() + axis;
    if (shape[to] == shape_[axis]) strides[to] = strides_[axis];
    fits = shape[to] == shape_[axis] || shape_[axis] == 1;
  }
  if (!fits) {
    throw Error(
        ErrorCode::shape_mismatch,
        fmt::format("a tensor of {} does not broadcast to {}", type_of(*this), ir::format_shape(shape)),
        "counting from the last axis, keep each dimension that is not 1.");
  }
  return {memory_, byte_offset_, type_, std::move(shape), std::move(strides)};
}

Tensor Tensor::to_host() const {
  Access::memory(*this)->throw_recorded_fault();
  Tensor copy(type_, shape_);
  ir::copy_elements(*this, copy);
  return copy;
}

Tensor Tensor::cast(DType type) const {
  if (type == type_) return to_host();
  const Tensor source = ir::dense_on_host(*this);
  Tensor result(type, shape_);
  const std::byte* from = source.bytes().data();
  std::byte* to = result.bytes().data();
  for (std::size_t i = 0, count = size(); i < count; ++i) {
    write_element(read_element(type_, from + i * size_of(type_)).cast(type), to + i * size_of(type));
  }
  return result;
}

void Tensor::copy_from(const Tensor& source) const {
  if (source.type_ != type_ || source.shape_ != shape_) {
    throw Error(
        source.type_ != type_ ? ErrorCode::type_mismatch : ErrorCode::shape_mismatch,
        fmt::format("a tensor of {} cannot be copied into one of {}", type_of(source), type_of(*this)),
        "give it that type and shape first, with `cast`, `reshape` or `expand`.");
  }
  ir::expect_writable(*this, "the tensor");
  if (ir::repeats_elements(*this)) {
    throw Error(ErrorCode::aliasing, "a broadcast tensor cannot be written: its elements share memory",
                "copy into the tensor that it was expanded from.");
  }
  Access::memory(source)->throw_recorded_fault();
  const bool overlap = detail::overlap(ir::region_of(source), ir::region_of(*this));
  ir::copy_elements(overlap ? source.to_host() : source, *this);
}

std::span<std::byte> Tensor::bytes() const& {
  if (!ir::is_dense_on_host(*this)) {
    const bool on_host = Access::memory(*this)->host() != nullptr;
    throw Error(on_host ? ErrorCode::invalid_argument : ErrorCode::device_mismatch,
                fmt::format("the elements of a tensor {} cannot be reached directly",
                            on_host ? "that is not contiguous" : "on the " + device() + " device"),
                "read a copy from `to_host`, or write with `copy_from`.");
  }
  return {Access::memory(*this)->host() + byte_offset_, size() * size_of(type_)};
}

Scalar Tensor::get(std::size_t index) const { return read_element(type_, element_of(*this, index).data()); }

void Tensor::set(std::size_t index, Scalar value) const {
  ir::expect_writable(*this, "the tensor");
  write_element(value.type() == type_ ? value : value.cast(type_), element_of(*this, index).data());
}

void Tensor::expect_type(DType type) const {
  if (type == type_) return;
  throw Error(ErrorCode::type_mismatch,
              fmt::format("a tensor of {} is accessed as {}", type_of(*this), name_of(type)),
              fmt::format("use the tensor's own type, or convert it with `cast(kiln::{})`.",
                          type == boolean ? "boolean" : name_of(type)));
}

void Tensor::expect_size(std::size_t count) const {
  if (count == size()) return;
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("{} values are given for a tensor of {}", count, type_of(*this)),
              fmt::format("give {} values, or another shape.", size()));
}

}  // namespace kiln
