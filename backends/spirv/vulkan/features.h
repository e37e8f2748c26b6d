#pragma once

// The extensions and features that kiln uses, and the structures in which Vulkan keeps each.

#include <cstddef>
#include <list>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "backends/spirv/shader.h"
#include "backends/spirv/vulkan/api.h"

namespace kiln::vulkan {

inline constexpr const char* statistics_extension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;

using Extensions = std::vector<const char*>;

bool contains(std::span<const char* const> extensions, std::string_view name);
bool offers(const Api& api, VkPhysicalDevice device, std::string_view extension);
/// Those that kiln uses, that the device has, and that a validation layer on it knows.
Extensions usable_extensions(const Api& api, VkPhysicalDevice device);

/// The structures that report features and turn them on: Vulkan 1.2's, and those of some extensions.
class FeatureChain {
 public:
  explicit FeatureChain(const Extensions& extensions);
  FeatureChain(const FeatureChain&) = delete;
  FeatureChain& operator=(const FeatureChain&) = delete;
  ~FeatureChain() = default;

  VkPhysicalDeviceFeatures2* head() { return &head_; }
  /// These, and what kiln's own use of the device needs.
  void enable(const std::set<spirv::Feature>& features);

 private:
  VkPhysicalDeviceFeatures2 head_ = zeroed<decltype(head_)>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
  std::list<std::vector<std::byte>> rest_;
};

std::set<spirv::Feature> offered_features(const Api& api, VkPhysicalDevice device,
                                          const Extensions& extensions);

// These read anyone's chain, whichever of a feature's structures it has.
std::set<spirv::Feature> features_in(const VkPhysicalDeviceFeatures2& chain);
bool has_timeline_semaphores(const VkPhysicalDeviceFeatures2& chain);

/// As the Vulkan specification spells it.
std::string_view name_of(spirv::Feature feature);

}  // namespace kiln::vulkan
