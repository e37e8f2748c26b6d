#pragma once

#include <string>

#include "backends/ptx/architecture.h"
#include "ir/launch/plan.h"

namespace kiln::ptx {

/// The PTX module of a plan from `plan_for`.
std::string to_text(const ir::Plan& plan, const Architecture& architecture);

}  // namespace kiln::ptx
