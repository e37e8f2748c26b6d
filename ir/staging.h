#pragma once

// From the caller's arguments to the memory that a run works on, and from that to its results.
// A null `device` is the reference, which works on host memory as the CPU does.

#include "ir/binding.h"
#include "ir/driver.h"

namespace kiln::ir {

/// Binds for a run that changes no argument. Every buffer but the scratch ones then has a tensor on `device`:
/// a `read` buffer's may be the caller's own, a `read_write` buffer's is a copy, and a `write` buffer's is
/// zeros. Arguments may be strided, and may be on the host or on `device`.
Binding bind_copies(const Module& module, const Arguments& arguments, detail::Driver* device = nullptr);

/// Binds for runs that work on the caller's tensors, which must be on `device`. A `write` buffer that is not
/// given is allocated.
Binding bind_in_place(const Module& module, const Arguments& arguments, detail::Driver& device);

/// The `write` and `read_write` buffers where they lie, each in the shape that was given, if one was.
TensorMap results_in_place(const Module& module, const Binding& binding);
/// The same as dense host tensors, once the run has ended.
TensorMap results_on_host(const Module& module, const Binding& binding);

}  // namespace kiln::ir
