#pragma once

// Each back end's passes, in order. They need no LLVM, so every build has all three.

#include "passes/legalize/driver_workarounds.h"
#include "passes/pipeline.h"

namespace kiln {

namespace cpu {
passes::Pipeline pipeline(const Target& target, const CompileOptions& options);
}

namespace ptx {
passes::Pipeline pipeline(const Target& target, const CompileOptions& options);
}

namespace spirv {
/// `keeps_specials` says that the device has float_controls2.
passes::Pipeline pipeline(const Target& target, const CompileOptions& options,
                          const passes::DriverBugs& bugs = {}, bool keeps_specials = false,
                          const std::vector<passes::MatrixShape>& matrices = {});
}  // namespace spirv

/// That of the back end of the target's kind.
passes::Pipeline pipeline_for(const Target& target, const CompileOptions& options = {});
/// The names that a passes::AfterPass can be called with, each once.
std::vector<std::string_view> pass_names();

/// The target that a GPU's code is for: what `arch` says, if it is a whole target, and otherwise `generic`.
Target target_in(const std::string& arch, const Target& generic);

}  // namespace kiln
