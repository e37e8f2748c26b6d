#pragma once

#include <string>

namespace kiln::cli {

/// Where running out of memory cannot be thrown (inside LLVM, in a destructor, on another library's thread),
/// has the process write `out` and `err` to its standard streams and exit with `status`, rather than abort.
void set_out_of_memory_handler(std::string out, std::string err, int status);

}  // namespace kiln::cli
