// CUDA's part of an export.

#include <algorithm>

#include <fmt/ranges.h>

#include "backends/backends.h"
#include "backends/ptx/compile.h"
#include "backends/ptx/launch.h"

namespace kiln::ptx {

namespace {

constexpr const char* kernel_members = R"(
  uint32_t threads;                 // In a block, all along x.
  uint32_t shared_bytes;            // All that a block uses.
  uint32_t dynamic_shared_bytes;    // What a launch must ask for.
)";

constexpr const char* launching = R"(
// Load NAME.ptx, and find each kernel by its entry. Where `dynamic_shared_bytes` is not 0, set the function's
// CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES to it. A step's arguments are, in order:
//
// 1. The address of each of step.buffers.
// 2. The address of the status word.
// 3. Each uniform, at its offset in the step's constants.
// 4. Three uint32_t: step.groups.
// 5. Three uint32_t: the id of the workgroup that block (0, 0, 0) runs. It is 0, unless you launch a grid that
//    is too large for CUDA in pieces.
//
// Queue the steps on one stream. They are only launches and fills, so they may be captured into a graph.
)";

}  // namespace

exporting::Part to_export(const ir::Module& module, const CompileOptions& options) {
  const Architecture& chosen = architecture_named(options.arch);
  ir::Plan plan = plan_for(module, options);
  const Architecture architecture = architecture_of(plan, chosen);
  exporting::Part part{"cuda", "ptx",          "",       std::string(architecture.name), std::move(plan),
                       {},     kernel_members, launching};
  part.code =
      to_text(part.plan, architecture, lines_if(options.line_info, module, part.plan), cache::Cache(options));
  part.features = {part.processor};
  std::uint64_t shared_bytes = 0;
  for (std::size_t i = 0; i < part.plan.kernels.size(); ++i) {
    const Launch launch = plan_launch(part.plan, i, architecture);
    shared_bytes = std::max(shared_bytes, launch.shared_bytes);
    part.kernels.push_back(
        {part.plan.kernels[i].entry,
         {{"threads", std::uint64_t{launch.threads}},
          {"shared_bytes", launch.shared_bytes},
          {"dynamic_shared_bytes", launch.has_dynamic_shared() ? launch.shared_bytes : 0}}});
  }
  std::vector<std::string_view> lacking;
  for (const Architecture& newer : all_architectures()) {
    if (capability_of(newer) > capability_of(architecture) && newer.shared_bytes < shared_bytes)
      lacking.push_back(newer.name);
  }
  if (!lacking.empty() && architecture.name == chosen.name) {
    part.features.push_back(fmt::format("{} bytes of shared memory for a block, which {} lack", shared_bytes,
                                        fmt::join(lacking, ", ")));
  }
  return part;
}

}  // namespace kiln::ptx
