#pragma once

#include <kiln/tensor.h>

#include "ir/support/file.h"

namespace kiln::ir {

/// If a file that was not of the expected format is of another well-known one, rejects it as that.
void reject_known_format(const InputFile& file);

Tensor read_npy(const InputFile& file);

}  // namespace kiln::ir
