#pragma once

// The two files that describe an export's code. `name` is a C identifier.

#include <string>

#include "backends/export/symbolic_plan.h"
#include "ir/core/syntax.h"

namespace kiln::exporting {

inline std::string_view name_of(BufferAccess access) {
  return ir::access_names.at(static_cast<std::size_t>(access));
}
using kiln::name_of;

std::string to_header(const std::string& name, const Part& part, const SymbolicPlan& symbolic);
std::string to_manifest(const std::string& name, const Part& part, const SymbolicPlan& symbolic);

}  // namespace kiln::exporting
