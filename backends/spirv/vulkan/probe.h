#pragma once

#include <kiln/device.h>

#include "backends/spirv/vulkan/capabilities.h"

namespace kiln::vulkan {

/// What can be promised about the device's floats: what a small kernel shows it to do, and then only where
/// either the specification guarantees it or the driver is one whose samples speak for every input.
Numerics probe_numerics(const Device& device, const Capabilities& capabilities);

}  // namespace kiln::vulkan
