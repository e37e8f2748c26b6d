#pragma once

#include <kiln/compile_options.h>

#include "ir/plan.h"
#include "passes/pipeline.h"

namespace kiln::spirv {

/// Lowers a program for Vulkan.
inline ir::Plan plan_for(const ir::Module& module, const CompileOptions& options) {
  return passes::plan(module, Target::vulkan(), options);
}

}  // namespace kiln::spirv
