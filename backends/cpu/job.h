#pragma once

#include <memory>

#include "backends/cpu/codegen.h"
#include "backends/cpu/threads.h"
#include "ir/runtime/driver.h"

namespace kiln::cpu {

/// Links a program into this process, to be run on `pool`.
std::unique_ptr<detail::Code> load(Objects objects, std::shared_ptr<const Workers> pool);

}  // namespace kiln::cpu
