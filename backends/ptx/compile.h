#pragma once

#include <string>

#include "backends/cache/cache.h"
#include "backends/ptx/architecture.h"
#include "backends/source_lines.h"

namespace kiln::ptx {

/// The PTX module of a plan from `plan_for`. `lines` may be null.
std::string to_text(const ir::Plan& plan, const Architecture& architecture,
                    const std::shared_ptr<const SourceLines>& lines, const cache::Cache& cache = {});

}  // namespace kiln::ptx
