#pragma once

#include <string>

#include "ir/core/module.h"

namespace kiln::ir {

/// `.kir` text that parses back to the same module.
std::string print(const Module& module);
/// One expression, for messages.
std::string print(const Expr& expr);

}  // namespace kiln::ir
