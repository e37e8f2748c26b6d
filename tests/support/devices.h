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

/// Whether KILN_TEST_DEVICE names another back end, to be tested alone. KILN_TEST_DEVICE_NUMBER chooses among
/// that one's devices.
bool is_left_out(std::string_view backend);

/// A GPU's back end that is not left out, for a test to which either will do.
inline const char* some_gpu() { return is_left_out("cuda") || !is_left_out("vulkan") ? "vulkan" : "cuda"; }

/// Every device that tests run on, and that is not left out.
std::vector<Device> devices();

/// Runs a program on "reference" or on one of those.
TensorMap run_on(std::string_view backend, const Program& program, const Arguments& arguments);

/// Checks that each of `devices()` gives the reference's bits, and returns the reference's results. The
/// program must keep clear of what Vulkan may compute inexactly: see Device::numerics.
TensorMap check_everywhere(const Program& program, const Arguments& arguments);

}  // namespace kiln::test
