#pragma once

#include <cstddef>
#include <span>

namespace kiln::ir {

/// Takes out of the process's resident memory those whole pages of `bytes` that a file holds unchanged. They
/// come back if they are read again. Nothing may write them meanwhile.
void release_file_pages(std::span<std::byte> bytes);

}  // namespace kiln::ir
