#pragma once

// A program's ir::SymbolicSchedule in the terms of backends/export/abi.h, from which the header and the
// manifest are both printed.

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "backends/export/lower_formulas.h"
#include "backends/export/part.h"
#include "ir/launch/schedule.h"

namespace kiln::exporting {

struct SymbolicPlan {
  struct Check {
    ir::Expr fails;
    std::uint32_t code = 0;
  };
  using Buffer = ir::SymbolicSchedule::Buffer;
  struct Step {
    const ir::Dispatch* dispatch = nullptr;  ///< Null for a fill.
    ir::Expr count;                        ///< A u64: workgroups, or patterns. With 0, the step is left out.
    std::vector<ir::Expr> constants = {};  ///< Each u32 of a ConstantsHeader and of the uniform block.
    std::uint32_t buffer = 0;
    std::uint64_t pattern = 0;  ///< Any eight bytes of the filled buffer, from the start of an element.
    std::uint32_t pattern_bytes = 0;

    std::span<const ir::Expr> groups() const { return std::span(constants).subspan(3, 3); }
  };

  std::vector<ParamInfo> params;  ///< Those that stay params.
  std::map<std::string, Scalar> fixed;
  /// messages[code - 1]: the plan's faults, the part's refusal, and then those of `checks`. They name no
  /// file's folder.
  std::vector<Diagnostic> messages;
  std::vector<Check> checks;  ///< The first that fails is reported.
  std::vector<Buffer> buffers;
  ir::Expr scratch_bytes;  ///< A u64. The last bytes are one workspace.
  std::vector<Step> steps;
  Formulas formulas;  ///< Of all the expressions above.
};

/// `part` is `program` compiled with `fixed`, and must outlive the result. Throws the message of a check that
/// fails whatever the params are.
SymbolicPlan make_symbolic_plan(const Program& program, const std::map<std::string, Scalar>& fixed,
                                const Part& part);

}  // namespace kiln::exporting
