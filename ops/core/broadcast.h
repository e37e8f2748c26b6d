#pragma once

#include <string>

#include <kiln/op.h>

namespace kiln::ops {

/// An input, broadcast to `shape` by NumPy's rule. Only a dimension that is the number 1 is broadcast.
/// `reason` says where `shape` comes from, for the error if the input does not fit.
View broadcast_input(const OpCall& call, const std::string& input, const Dims& shape,
                     const std::string& reason);
/// The same for a view that is known to fit.
View broadcast_to(const View& view, const Dims& shape);

}  // namespace kiln::ops
