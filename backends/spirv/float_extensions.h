#pragma once

#include <cstdint>
#include <vector>

#include "backends/spirv/shader.h"
#include "backends/spirv/toolchain.h"

namespace kiln::spirv {

/// A module of one entry point, with SPV_KHR_float_controls2 and SPV_KHR_fma as far as the profile has them.
/// MLIR and SPIRV-Tools know neither, so this is the last step before the driver.
std::vector<std::uint32_t> use_float_extensions(Words module, const Profile& profile);

}  // namespace kiln::spirv
