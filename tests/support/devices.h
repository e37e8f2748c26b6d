#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <kiln/device.h>

namespace kiln::test {

/// "cpu" or "vulkan", opened once for the whole test program. A device that is absent fails the test.
const Device& device(std::string_view backend);

/// Every device that tests run on, or only the one that KILN_TEST_DEVICE names.
std::vector<Device> devices();

/// Runs a program on "reference", "cpu" or "vulkan".
TensorMap run_on(std::string_view backend, const Program& program, const Arguments& arguments);

/// Checks that each of `devices()` gives the reference's bits, and returns the reference's results. The
/// program must keep clear of what Vulkan may compute inexactly: see Device::numerics.
TensorMap check_everywhere(const Program& program, const Arguments& arguments);

}  // namespace kiln::test
