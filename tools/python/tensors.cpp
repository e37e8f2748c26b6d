// Tensors, and their way to and from other libraries, which is DLPack.

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <kiln/device.h>
#include <kiln/error.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "ir/core/reject.h"
#include "ir/eval/arithmetic.h"
#include "ir/runtime/layout.h"
#include "ir/support/messages.h"
#include "tools/python/native.h"

namespace kiln::python {

namespace {

constexpr std::array all_types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64};

DType type_named(const std::string& name) {
  if (const std::optional<DType> type = dtype_named(name)) return *type;
  std::vector<std::string> names(all_types.size());
  std::ranges::transform(all_types, names.begin(), [](DType type) { return name_of(type); });
  throw Error(ErrorCode::unknown_name, "there is no type " + ir::in_quotes(name), ir::suggest(name, names));
}

nb::dlpack::dtype to_dlpack(DType type) {
  using Code = nb::dlpack::dtype_code;
  const Code code = type == boolean   ? Code::Bool
                    : type == bf16    ? Code::Bfloat
                    : is_float(type)  ? Code::Float
                    : is_signed(type) ? Code::Int
                                      : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

/// Another library's tensor, which stays alive as long as this does.
class Foreign {
 public:
  /// `source` is a capsule, or anything that gives one. `as_bf16` retypes the bits of a u16 array.
  Foreign(nb::handle source, bool is_read_only, bool as_bf16) {
    if (nb::ndarray<> writable; !is_read_only && nb::try_cast(source, writable, false)) {
      array_ = Array(writable);
      is_writable_ = true;
    } else if (!nb::try_cast(source, array_, false)) {
      throw Error(ErrorCode::type_mismatch, "it cannot be shared through DLPack",
                  "give a dense or strided tensor of numbers.");
    }
    const auto type = std::ranges::find(all_types, array_.dtype(), to_dlpack);
    if (type == all_types.end()) {
      throw Error(ErrorCode::type_mismatch, "its type is not one that kiln has",
                  "convert it to bool, an integer type, or a float type of 16, 32 or 64 bits.");
    }
    type_ = as_bf16 ? bf16 : *type;
    for (std::size_t axis = 0; axis < array_.ndim(); ++axis) {
      shape_.push_back(static_cast<std::int64_t>(array_.shape(axis)));
      strides_.push_back(shape_.back() > 1 ? array_.stride(axis) : 0);
    }
  }

  std::string_view dtype() const { return name_of(type_); }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }

  /// On the host, or else on `device`.
  Tensor borrow(const std::optional<Device>& device) const {
    std::size_t elements = 1;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis)
      elements += static_cast<std::size_t>((shape_[axis] - 1) * std::abs(strides_[axis]));
    const std::size_t bytes = array_.size() == 0 ? 0 : elements * size_of(type_);
    const auto owner = std::make_shared<const Array>(array_);
    const ExternalMemory memory = is_writable_
                                      ? ExternalMemory(const_cast<void*>(array_.data()), bytes, owner)
                                      : ExternalMemory(array_.data(), bytes, owner);
    return device ? device->borrow(memory, type_, shape_, strides_)
                  : Tensor::borrow(memory, type_, shape_, strides_);
  }

 private:
  using Array = nb::ndarray<nb::ro>;
  Array array_;
  bool is_writable_ = false;
  DType type_ = f32;
  Shape shape_;
  Shape strides_;
};

std::optional<detail::CudaQueue> queue_of(const Tensor& tensor) {
  const detail::Driver* driver = ir::region_of(tensor).memory->driver();
  return driver != nullptr ? driver->cuda_queue() : std::nullopt;
}

/// The card's ordinal, and the stream as DLPack numbers it, in which 1 is the default one.
std::optional<std::pair<int, std::uintptr_t>> to_python(const std::optional<detail::CudaQueue>& queue) {
  if (!queue) return std::nullopt;
  return std::pair(queue->ordinal,
                   std::max<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(queue->stream), 1));
}

/// An object with `__dlpack__` and the buffer protocol, which keeps the tensor's memory alive.
nb::object lend(const Tensor& tensor, bool as_bits) {
  const detail::Region region = ir::region_of(tensor);
  const std::optional<detail::CudaQueue> queue = queue_of(tensor);
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const auto make = [&]<class Array>() -> nb::object {
    return Array(std::bit_cast<void*>(region.memory->address() + region.offset), shape.size(), shape.data(),
                 owner, tensor.strides().data(), to_dlpack(as_bits ? u16 : tensor.dtype()),
                 queue ? nb::device::cuda::value : nb::device::cpu::value, queue ? queue->ordinal : 0)
        .cast(nb::rv_policy::reference);
  };
  return region.memory->is_read_only() ? make.operator()<nb::ndarray<nb::array_api, nb::ro>>()
                                       : make.operator()<nb::ndarray<nb::array_api>>();
}

Tensor from_numbers(const std::string& dtype, const Shape& shape, const nb::list& numbers) {
  Tensor tensor(type_named(dtype), shape);
  std::size_t index = 0;
  for (const nb::handle number : numbers) {
    const Scalar given = to_scalar(number);
    const std::optional<Scalar> fitted = ir::fit(given, tensor.dtype());
    if (!fitted) {
      throw Error(ErrorCode::type_mismatch, fmt::format("{} does not fit {}", given.to_string(), dtype),
                  "give numbers of that type, or a tensor.");
    }
    tensor.set(index++, *fitted);
  }
  return tensor;
}

}  // namespace

Scalar to_scalar(nb::handle number) {
  if (nb::isinstance<nb::bool_>(number)) return nb::cast<bool>(number);
  if (nb::isinstance<nb::float_>(number)) return nb::cast<double>(number);
  if (std::int64_t value = 0; nb::try_cast(number, value, false)) return value;
  return nb::cast<std::uint64_t>(number);
}

void define_tensors(nb::module_& module) {
  nb::class_<Foreign>(module, "Foreign")
      .def(nb::init<nb::handle, bool, bool>())
      .def_prop_ro("dtype", &Foreign::dtype)
      .def_prop_ro("shape", &Foreign::shape)
      .def_prop_ro("strides", &Foreign::strides)
      .def("borrow", &Foreign::borrow, nb::arg().none(), WithoutGil());

  nb::class_<Tensor>(module, "Tensor")
      .def_static("of", from_numbers)
      .def_static(
          "zeros",
          [](const Device& device, const std::string& dtype, const Shape& shape) {
            return device.zeros(type_named(dtype), shape);
          },
          WithoutGil())
      .def_prop_ro("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", &Tensor::strides)
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("is_contiguous", &Tensor::is_contiguous)
      .def_prop_ro("queue", [](const Tensor& tensor) { return to_python(queue_of(tensor)); })
      .def("to_host", &Tensor::to_host, WithoutGil())
      .def("copy_from", &Tensor::copy_from, WithoutGil())
      .def(
          "clone",
          [](const Tensor& tensor) {
            detail::Driver* driver = ir::region_of(tensor).memory->driver();
            return driver != nullptr ? detail::make_device(driver->shared_from_this()).upload(tensor)
                                     : tensor.to_host();
          },
          WithoutGil())
      .def(
          "wait",
          [](const Tensor& tensor) {
            const std::shared_ptr<detail::Memory> memory = ir::region_of(tensor).memory;
            memory->throw_recorded_fault();
            if (memory->driver() != nullptr) memory->driver()->finish();
          },
          WithoutGil())
      .def("lend", lend);

  module.def("queue_of",
             [](const Device& device) { return to_python(detail::driver_of(device).cuda_queue()); });
}

}  // namespace kiln::python
