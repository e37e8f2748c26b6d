#pragma once

// From the caller's arguments to the memory that a run works on, and from that to its results.
// A null `device` is the reference, which works on host memory as the CPU does.

#include "ir/runtime/binding.h"
#include "ir/runtime/driver.h"

namespace kiln::ir {

/// Binds for a run that will change no argument. Tensors may be strided, and may be on the host or on
/// `device`; none may be given for a `write` buffer.
Binding bind_inputs(const Sizing& sizing, const Arguments& arguments, const detail::Driver* device = nullptr);

/// The same, and then every buffer but the scratch ones has a tensor on `device`: a `read` buffer's may be
/// the caller's own, a `read_write` buffer's is a copy, and a `write` buffer's is zeros.
Binding bind_copies(const Sizing& sizing, const Arguments& arguments, detail::Driver* device = nullptr);

/// Throws unless runs on `device` can work in place on the tensor for `name`.
void expect_on(const detail::Driver& device, const std::string& name, const Tensor& tensor);
/// Zeroed memory for a result.
std::shared_ptr<detail::Memory> allocate_on(detail::Driver* device, std::size_t bytes);
bool is_result(const Symbol& buffer);

/// The `write` and `read_write` buffers where they lie, each in the shape that was given, if one was.
TensorMap results_in_place(const Module& module, const Binding& binding);
/// The same as dense host tensors, once the run has ended.
TensorMap results_on_host(const Module& module, const Binding& binding);
/// One such result, from a copy of the buffer with this binding number.
Tensor result_on_host(const Binding& binding, std::size_t index, const Tensor& copy);

}  // namespace kiln::ir
