#pragma once

// Tests lend their programs to the GPU bundle. While KILN_RECORD_CASES names a folder, each one that is given
// here is written to it; tools/bundle.sh then packs it with what the reference makes of it.

#include <string_view>

#include <kiln/arguments.h>
#include <kiln/program.h>

namespace kiln::test {

bool is_recording();

/// For "cuda" or "vulkan". For Vulkan it must use nothing that any device may compute inexactly. A case with
/// more than 2 MiB of inputs and results is left out.
void record_case(std::string_view backend, const Program& program, const Arguments& arguments);

}  // namespace kiln::test
