#include "backends/ptx/architecture.h"

#include <array>

#include <fmt/core.h>

#include <kiln/error.h>

#include "backends/pipelines.h"

namespace kiln::ptx {

namespace {

constexpr std::uint64_t kib = 1024;

constexpr auto architectures = std::to_array<Architecture>({
    {"sm_75", 70, 64 * kib},
    {"sm_80", 70, 163 * kib},
    {"sm_86", 71, 99 * kib},
    {"sm_87", 74, 163 * kib},
    {"sm_89", 78, 99 * kib},
    {"sm_90", 78, 227 * kib},
    {"sm_100", 86, 227 * kib},
    {"sm_103", 88, 227 * kib},
    {"sm_110", 90, 227 * kib},
    {"sm_120", 87, 99 * kib},
    {"sm_121", 88, 99 * kib},
});

}  // namespace

std::span<const Architecture> all_architectures() { return architectures; }

int capability_of(const Architecture& architecture) {
  return std::stoi(std::string(architecture.name.substr(3)));
}

const Architecture& architecture_named(const std::string& arch) {
  const int capability = target_in(arch, Target::cuda()).compute_capability();
  const std::string name =
      arch.empty() || arch.starts_with("cuda,") ? fmt::format("sm_{}", capability) : arch;
  std::string known;
  for (const Architecture& architecture : architectures) {
    if (architecture.name == name) return architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  throw Error(
      ErrorCode::usage, fmt::format("kiln writes no PTX for the architecture `{}`", name),
      fmt::format(
          "use one of {}; PTX for an older one also runs on any newer that has the shared memory for it.",
          known));
}

}  // namespace kiln::ptx
