#pragma once

// Shapes, strides and copies between them: what tensors, bindings and files share.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <kiln/tensor.h>

#include "ir/runtime/driver.h"
#include "ir/support/shape.h"

namespace kiln::ir {

/// The product of the dimensions, unless one is negative or it is past 2^59, so that bytes never overflow.
std::optional<std::uint64_t> count_elements(const Shape& shape);
/// The bytes of a dense tensor. Throws if no tensor can have this shape.
std::size_t dense_bytes(DType type, const Shape& shape);
/// The elements from a tensor's first to its last, gaps included.
std::size_t extent_of(const Tensor& tensor);
/// The memory of that extent.
detail::Region region_of(const Tensor& tensor);
/// Whether several elements may be one: some stride does not step past all the smaller ones, as 0 does not.
bool repeats_elements(const Tensor& tensor);
/// A `Fix:` sentence for a tensor that should have been of this type.
std::string how_to_convert(DType type);

/// A tensor on existing memory. The caller has made sure that it lies inside.
Tensor tensor_on(std::shared_ptr<detail::Memory> memory, std::size_t byte_offset, DType type, Shape shape,
                 Shape strides);
/// A dense one.
Tensor tensor_on(std::shared_ptr<detail::Memory> memory, std::size_t byte_offset, DType type, Shape shape);

/// Throws if its memory was borrowed to be read only. `what` names it.
void expect_writable(const Tensor& tensor, std::string_view what);

/// Copies between tensors of one type and shape that do not overlap, each strided and on any device.
/// Unlike Tensor::copy_from, it leaves a device's recorded fault where it is.
void copy_elements(const Tensor& from, const Tensor& to);

/// Whether its elements can be reached through Tensor::bytes.
bool is_dense_on_host(const Tensor& tensor);
/// The tensor itself if it is dense and on the host, and otherwise such a copy.
Tensor dense_on_host(const Tensor& tensor);

}  // namespace kiln::ir
