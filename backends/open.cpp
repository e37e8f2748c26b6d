#include <kiln/device.h>
#include <kiln/error.h>

#include "backends/backends.h"
#include "ir/messages.h"

namespace kiln {

Device Device::open(std::string_view backend, const DeviceOptions& options) {
  if (backend == "cpu") return detail::make_device(cpu::open_driver(options));
  if (backend == "vulkan") return detail::make_device(spirv::open_driver(options));
  if (backend == "cuda") {
    throw Error(ErrorCode::unavailable, "kiln emits PTX, but has no CUDA device to run it on",
                "use the `cpu` or `vulkan` back end, or take the PTX from `ir-dump --emit ptx`.");
  }
  throw Error(ErrorCode::unknown_name, "there is no back end `" + std::string(backend) + "`",
              ir::suggest(backend, {"cpu", "vulkan", "cuda"}));
}

}  // namespace kiln
