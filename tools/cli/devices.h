#pragma once

#include "tools/cli/command_line.h"

namespace kiln::cli {

/// `ir-ops devices`: prints every device of the back ends that the command line chooses, and returns the exit
/// status.
int list_devices(const CommandLine& line);

}  // namespace kiln::cli
