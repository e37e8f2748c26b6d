#pragma once

#include <string_view>

namespace kiln::cache {

/// The linker's hash of the library that this is in, which holds LLVM too. It is empty if there is none.
std::string_view build_id();

}  // namespace kiln::cache
