#pragma once

#include <kiln/op.h>

namespace kiln::ops::conv {

/// The definition as a C++ loop nest in double precision, which is where expected values come from.
/// `tensors` has input, weight, grad_out and perhaps bias, all of rank 4 but the bias; the result has out,
/// grad_input, grad_weight and grad_bias, in the input's type. Attributes that are left out take their
/// defaults.
TensorMap loop_nest(const TensorMap& tensors, const Attributes& attributes);

/// Element i is `i % period - offset`.
Tensor sawtooth(Shape shape, int period, int offset);

void add_fixtures(OpDef& forward, OpDef& backward);

}  // namespace kiln::ops::conv
