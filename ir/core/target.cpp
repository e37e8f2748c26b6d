#include <kiln/target.h>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/support/messages.h"

namespace kiln {

Target Target::cpu() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return cpu(16, 32);
  return __builtin_cpu_supports("avx") ? cpu(8, 16) : cpu(4, 16);
#else
  return cpu(4, 32);
#endif
}

Target Target::cpu(int lanes, int registers) {
  if ((lanes == 4 || lanes == 8 || lanes == 16) && registers >= 8 && registers <= 64) {
    return {Kind::cpu, lanes, registers};
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("there is no tiling for {} vector registers of {} lanes", registers, lanes),
              "give 4, 8 or 16 lanes, and then 8 to 64 registers: AVX2 is `Target::cpu(8, 16)`.");
}

Target Target::named(std::string_view name) {
  for (const Target target : {cpu(), vulkan(), cuda()}) {
    if (target.name() == name) return target;
  }
  throw Error(ErrorCode::unknown_name, "there is no target `" + std::string(name) + "`",
              ir::suggest(name, {"cpu", "vulkan", "cuda"}));
}

std::string_view Target::name() const {
  if (kind_ == Kind::cpu) return "cpu";
  return kind_ == Kind::vulkan ? "vulkan" : "cuda";
}

}  // namespace kiln
