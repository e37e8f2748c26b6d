#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <kiln/dtype.h>
#include <kiln/scalar.h>

namespace kiln {

namespace detail {
struct Access;
class Memory;
}  // namespace detail

using Shape = std::vector<std::int64_t>;

/// Memory that the caller allocated, on the host or on a device. Kiln never frees it, so it must outlive
/// every use. To make sure of that, give its `owner`, which is held as long as any tensor or launch on it.
class ExternalMemory {
 public:
  /// `handle` is what the memory's own API knows it by: on the host and on CUDA, its address.
  ExternalMemory(void* handle, std::size_t bytes, std::shared_ptr<const void> owner = {})
      : handle_(handle), bytes_(bytes), owner_(std::move(owner)) {}
  /// Memory that kiln refuses to write.
  ExternalMemory(const void* handle, std::size_t bytes, std::shared_ptr<const void> owner = {})
      : handle_(const_cast<void*>(handle)), bytes_(bytes), is_read_only_(true), owner_(std::move(owner)) {}

 private:
  friend class detail::Memory;
  void* handle_;
  std::size_t bytes_;
  bool is_read_only_ = false;
  std::shared_ptr<const void> owner_;
};

/// A typed, strided window on memory of the host or of a device. Copies and views share the memory.
class Tensor {
 public:
  /// A dense host tensor of zeros.
  Tensor(DType type, Shape shape);

  /// A host tensor that holds a copy of `values`, in row-major order.
  template <class T>
  static Tensor of(const std::vector<T>& values, Shape shape) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    tensor.expect_size(values.size());
    std::copy(values.begin(), values.end(), tensor.template data<T>().begin());
    return tensor;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    return of(values, {static_cast<std::int64_t>(values.size())});
  }
  template <class T>
  static Tensor of(std::initializer_list<T> values) {
    return of(std::vector<T>(values));
  }

  /// A dense host tensor on the caller's memory, which must outlive every use of it. To make sure of that,
  /// give its `owner`, which is held as long as any view of the tensor, or any launch on it.
  static Tensor borrow(void* data, DType type, Shape shape, std::shared_ptr<const void> owner = {});
  /// A host tensor on part of the caller's memory. `strides` and `offset` count elements, and are not
  /// negative. Without strides it is dense.
  static Tensor borrow(const ExternalMemory& memory, DType type, Shape shape, Shape strides = {},
                       std::int64_t offset = 0);

  DType dtype() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// In elements.
  const Shape& strides() const { return strides_; }
  std::size_t rank() const { return shape_.size(); }
  /// The number of elements.
  std::size_t size() const;
  bool is_contiguous() const;
  /// The name of the device that holds it. Host memory is "cpu".
  std::string device() const;

  // Views. A negative axis counts from the end.
  Tensor reshape(Shape shape) const;
  Tensor transpose(int axis_a, int axis_b) const;
  Tensor slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  /// Broadcasts to `shape`, with strides of 0.
  Tensor expand(Shape shape) const;

  /// A dense host copy. Waits for the tensor's device, and throws a fault that it has recorded.
  Tensor to_host() const;
  /// A dense host copy whose elements are cast as the language casts them.
  Tensor cast(DType type) const;
  /// Overwrites the elements with those of `source`, which has this type and shape and may be on any device.
  void copy_from(const Tensor& source) const;

  // These need a contiguous tensor in host memory.
  std::span<std::byte> bytes() const&;
  template <class T>
  std::span<T> data() const& {
    expect_type(dtype_of<T>());
    return {reinterpret_cast<T*>(bytes().data()), size()};
  }
  void bytes() const&& = delete;  // The span would outlive the tensor: give the tensor a name first.
  template <class T>
  void data() const&& = delete;  // The span would outlive the tensor: name the tensor, or use to_vector.
  /// The element at a flat position.
  Scalar get(std::size_t index) const;
  /// Casts `value` to the tensor's type.
  void set(std::size_t index, Scalar value) const;

  /// The elements in row-major order, from any device.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor host = to_host();
    const std::span<T> values = host.template data<T>();
    return {values.begin(), values.end()};
  }

 private:
  friend struct detail::Access;
  Tensor(std::shared_ptr<detail::Memory> memory, std::size_t byte_offset, DType type, Shape shape,
         Shape strides);
  void expect_type(DType type) const;
  void expect_size(std::size_t count) const;

  std::shared_ptr<detail::Memory> memory_;
  std::size_t byte_offset_ = 0;
  DType type_ = f32;
  Shape shape_;
  Shape strides_;
};

}  // namespace kiln
