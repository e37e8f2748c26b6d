#include "backends/spirv/vulkan/matrices.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

namespace kiln::vulkan {

namespace {

/// VkCooperativeMatrixPropertiesKHR, which is newer than the headers of Debian 12.
struct MatrixProperties {
  std::uint32_t sType = 1'000'506'001;
  void* pNext = nullptr;
  std::uint32_t MSize = 0, NSize = 0, KSize = 0;
  std::uint32_t AType = 0, BType = 0, CType = 0, ResultType = 0;
  VkBool32 saturatingAccumulation = VK_FALSE;
  std::uint32_t scope = 0;
};

}  // namespace

// The extension has every device with the feature support it in compute shaders.
std::vector<passes::MatrixShape> query_matrices(const Api& api, VkPhysicalDevice device,
                                                const std::set<spirv::Feature>& features) {
  using enum spirv::Feature;
  const auto list = reinterpret_cast<VkResult (*)(VkPhysicalDevice, std::uint32_t*, MatrixProperties*)>(
      api.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  if (list == nullptr || !std::ranges::all_of(std::array{cooperative_matrix, memory_model, full_subgroups},
                                              [&](spirv::Feature each) { return features.contains(each); }))
    return {};
  constexpr std::uint32_t subgroup_scope = 3;
  const std::map<std::uint32_t, DType> types = {{0, f16}, {1, f32}, {3, i8}, {5, i32}, {7, u8}, {9, u32}};
  std::vector<passes::MatrixShape> shapes;
  for (const MatrixProperties& each : enumerate<MatrixProperties>(list, device)) {
    if (each.scope != subgroup_scope || each.saturatingAccumulation == VK_TRUE ||
        each.CType != each.ResultType || !types.contains(each.AType) || !types.contains(each.BType) ||
        !types.contains(each.CType))
      continue;
    const passes::MatrixShape shape = {types.at(each.AType), types.at(each.BType), types.at(each.CType),
                                       each.MSize,           each.NSize,           each.KSize};
    const bool halves =
        shape.left == f16 && shape.right == f16 && shape.sums == f32 && features.contains(float16);
    // Sums wrap, so their sign changes no bit.
    const bool bytes = size_of(shape.left) == 1 && size_of(shape.right) == 1 && is_integer(shape.sums) &&
                       size_of(shape.sums) == 4 && features.contains(int8);
    // A matrix starts on a whole vector of a shared array.
    const auto is_whole = [](std::uint32_t side) { return side > 0 && side % 4 == 0; };
    if ((halves || bytes) && is_whole(shape.rows) && is_whole(shape.columns) && is_whole(shape.depth))
      shapes.push_back(shape);
  }
  return shapes;
}

}  // namespace kiln::vulkan
