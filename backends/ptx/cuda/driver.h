#pragma once

// The CUDA device. Nothing in this folder needs LLVM, so code that was compiled beforehand runs without it.

#include <functional>
#include <memory>
#include <string>

#include "backends/ptx/architecture.h"
#include "ir/driver.h"

namespace kiln::cuda {

/// Gives the PTX of a lowered program.
using Compiler = std::function<std::string(const ir::Plan& plan, const ptx::Architecture& architecture)>;

/// `index` is a position in `usable_cards`.
std::shared_ptr<detail::Driver> open_driver(std::size_t index, Compiler compiler);

}  // namespace kiln::cuda
