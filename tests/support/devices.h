#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <kiln/device.h>

namespace kiln::test {

/// Makes "cuda" the simulator in tests/simulator, for this process and those that it starts, and says so.
/// With KILN_TEST_CUDA_GPU set it is left to be a real GPU. `device` calls this itself.
void set_up_cuda();
bool cuda_is_simulated();

/// "cpu", "vulkan" or "cuda", opened once for the whole test program. A device that is absent fails the test.
const Device& device(std::string_view backend);

/// Every device that tests run on, or only the one that KILN_TEST_DEVICE names.
std::vector<Device> devices();

/// Runs a program on "reference" or on one of those.
TensorMap run_on(std::string_view backend, const Program& program, const Arguments& arguments);

/// Checks that each of `devices()` gives the reference's bits, and returns the reference's results. The
/// program must keep clear of what Vulkan may compute inexactly: see Device::numerics.
TensorMap check_everywhere(const Program& program, const Arguments& arguments);

}  // namespace kiln::test
