// Joins the device to the compiler.

#include "backends/backends.h"
#include "backends/spirv/vulkan/driver.h"

namespace kiln {

std::shared_ptr<detail::Driver> vulkan::open_driver(const std::function<void(Abilities&)>& restrict,
                                                    std::size_t index) {
  return open_driver(restrict, index, spirv::compile);
}

std::shared_ptr<detail::Driver> spirv::open_driver(std::size_t index) {
  return vulkan::open_driver({}, index);
}

}  // namespace kiln
