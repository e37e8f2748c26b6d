#pragma once

#include <set>
#include <vector>

#include "backends/spirv/shader.h"
#include "backends/spirv/vulkan/api.h"

namespace kiln::vulkan {

/// The device's cooperative matrices that `tile_product` can use with these features.
std::vector<passes::MatrixShape> query_matrices(const Api& api, VkPhysicalDevice device,
                                                const std::set<spirv::Feature>& features);

}  // namespace kiln::vulkan
