#pragma once

// kiln._native, on which the package's own classes are written. kiln/_native.pyi lists what it has.

#include <kiln/scalar.h>
#include <nanobind/nanobind.h>

namespace kiln::python {

namespace nb = nanobind;

/// Lets Python's other threads run during a call.
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// From a bool, a float, or an int of at most 64 bits.
Scalar to_scalar(nb::handle number);

void define_tensors(nb::module_& module);

}  // namespace kiln::python
