#pragma once

// Results, as people read them.

#include <string>

#include <kiln/tensor.h>

#include "ir/support/tables.h"

namespace kiln::cli {

using ir::format_ms;
using ir::format_table;
using ir::join;

/// The elements as a nested list. A long one shows only the ends of each axis.
std::string format_elements(const Tensor& tensor);

}  // namespace kiln::cli
