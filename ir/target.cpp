#include <kiln/target.h>

#include <kiln/error.h>

#include "ir/messages.h"

namespace kiln {

Target Target::cpu() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return cpu(16, 32);
  return __builtin_cpu_supports("avx") ? cpu(8, 16) : cpu(4, 16);
#else
  return cpu(4, 32);
#endif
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
