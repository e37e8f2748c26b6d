#pragma once

#include <string>

#include "backends/export/c_formulas.h"
#include "backends/export/symbolic_plan.h"

namespace kiln::exporting {

/// The definition of NAME_prepare.
std::string c_prepare(const std::string& name, const Part& part, const SymbolicPlan& symbolic,
                      const CFormulas& formulas);

}  // namespace kiln::exporting
