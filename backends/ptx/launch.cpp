#include "backends/ptx/launch.h"

#include <algorithm>
#include <bit>
#include <map>

#include <fmt/core.h>

#include "backends/pipelines.h"
#include "ir/core/tiles.h"
#include "ir/support/round_up.h"

namespace kiln::ptx {

namespace {

constexpr std::uint64_t max_argument_bytes = 4096;
constexpr std::uint64_t max_private_bytes = 512 * std::uint64_t{1024};

std::uint64_t bytes_of(const ir::Symbol& array) { return *array.constant_size() * size_of(array.type); }

std::uint64_t argument_bytes(const ir::KernelPlan& kernel) {
  return (kernel.buffers.size() + 1) * sizeof(std::uint64_t) + kernel.uniform_bytes +
         6 * sizeof(std::uint32_t);
}

}  // namespace

ir::Plan plan_for(const ir::Module& module, const CompileOptions& options) {
  // PTX for an architecture that is given by name must run on newer ones too.
  const Target generic =
      Target::named(fmt::format("cuda,sm={},-warpgroups", capability_of(architecture_named(options.arch))));
  return passes::plan(module, pipeline(target_in(options.arch, generic), options));
}

std::uint64_t shared_bytes_of(const ir::Symbol& array) {
  return ir::round_up(bytes_of(array), shared_alignment);
}

Architecture architecture_of(const ir::Plan& plan, const Architecture& chosen) {
  return std::ranges::any_of(plan.module().kernels, ir::uses_warpgroups) ? with_warpgroups : chosen;
}

Launch plan_launch(const ir::Plan& plan, std::size_t kernel_index, const Architecture& architecture) {
  const ir::Kernel& kernel = plan.module().kernels[kernel_index];
  Launch launch{.threads = kernel.invocations(), .uses_warpgroups = ir::uses_warpgroups(kernel)};
  // In this order each is aligned to the largest power of two in its size.
  std::multimap<int, const ir::Symbol*, std::greater<>> shared;
  std::uint64_t private_bytes = 0;
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    if (stmt.kind == ir::StmtKind::shared) {
      shared.emplace(std::countr_zero(shared_bytes_of(*stmt.symbol)), stmt.symbol.get());
    } else if (stmt.kind == ir::StmtKind::var && stmt.symbol->is_array()) {
      private_bytes += bytes_of(*stmt.symbol);
    }
  });
  for (const auto& [alignment, array] : shared) {
    launch.shared_offsets.emplace(array, launch.shared_bytes);
    launch.shared_bytes += shared_bytes_of(*array);
  }

  const auto check = [&](std::uint64_t needed, std::uint64_t most, std::string_view what, const char* fix) {
    if (needed <= most) return;
    throw Error(ErrorCode::unsupported,
                fmt::format("kernel `{}` needs {} bytes of {}, and {} allows {}", kernel.name, needed, what,
                            architecture.name, most),
                fix, plan.module().locate(kernel.where));
  };
  check(launch.shared_bytes, architecture.shared_bytes, "shared memory",
        "make its shared arrays smaller, or compile for an architecture that has more.");
  check(private_bytes, max_private_bytes, "private arrays", "make its private arrays smaller.");
  check(argument_bytes(plan.kernels[kernel_index]), max_argument_bytes, "arguments",
        "split it into kernels that each use fewer buffers and params.");
  return launch;
}

}  // namespace kiln::ptx
