#pragma once

// The Vulkan functions that we call, found at run time, so that kiln starts on a machine without a loader.

#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

namespace kiln::vulkan {

// clang-format off
#define KILN_VULKAN_FUNCTIONS(X)                                                                          \
  X(vkCreatePipelineCache) X(vkDestroyPipelineCache) X(vkGetPipelineCacheData)                            \
  X(vkDestroyInstance) X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties)              \
  X(vkEnumerateDeviceLayerProperties)                                                                     \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceFeatures2)      \
  X(vkGetPhysicalDeviceMemoryProperties) X(vkGetPhysicalDeviceQueueFamilyProperties)                      \
  X(vkCreateDevice) X(vkDestroyDevice) X(vkGetDeviceQueue) X(vkQueueSubmit)                               \
  X(vkCreateSemaphore) X(vkDestroySemaphore) X(vkWaitSemaphores)                                          \
  X(vkCreateQueryPool) X(vkDestroyQueryPool) X(vkGetQueryPoolResults)                                     \
  X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) X(vkGetPipelineExecutableStatisticsKHR)                   \
  X(vkCreateBuffer) X(vkDestroyBuffer) X(vkGetBufferMemoryRequirements) X(vkBindBufferMemory)             \
  X(vkAllocateMemory) X(vkFreeMemory) X(vkMapMemory)                                                      \
  X(vkFlushMappedMemoryRanges) X(vkInvalidateMappedMemoryRanges)                                          \
  X(vkCreateShaderModule) X(vkDestroyShaderModule) X(vkCreateComputePipelines) X(vkDestroyPipeline)       \
  X(vkCreatePipelineLayout) X(vkDestroyPipelineLayout)                                                    \
  X(vkCreateDescriptorSetLayout) X(vkDestroyDescriptorSetLayout) X(vkAllocateDescriptorSets)              \
  X(vkCreateDescriptorPool) X(vkDestroyDescriptorPool) X(vkUpdateDescriptorSets)                          \
  X(vkCreateCommandPool) X(vkDestroyCommandPool) X(vkAllocateCommandBuffers)                              \
  X(vkBeginCommandBuffer) X(vkEndCommandBuffer) X(vkCmdPipelineBarrier) X(vkCmdFillBuffer)                \
  X(vkCmdCopyBuffer) X(vkCmdBindPipeline) X(vkCmdBindDescriptorSets) X(vkCmdPushConstants) X(vkCmdDispatch)
// clang-format on

struct Api {
#define KILN_DECLARE(name) PFN_##name name = nullptr;
  KILN_VULKAN_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
  /// It is newer than some headers, and null unless a driver has it.
  PFN_vkVoidFunction vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR = nullptr;
};

/// As the specification spells it. Only those of video and ray tracing are left as numbers.
std::string name_of(VkResult result);
/// Throws the Error that a failure stands for. `doing` completes "Vulkan could not ...".
void check(VkResult result, std::string_view doing);

/// A zeroed Vulkan structure with its type set.
template <class Struct>
Struct zeroed(VkStructureType type) {
  Struct value;
  std::memset(&value, 0, sizeof value);
  value.sType = type;
  return value;
}

/// What a function that is called once for the count and once for the items gives.
template <class Item, class Function, class... Args>
std::vector<Item> enumerate(Function function, Args... args) {
  std::uint32_t count = 0;
  function(args..., &count, nullptr);
  std::vector<Item> items(count);
  function(args..., &count, items.data());
  items.resize(count);
  return items;
}

/// The process that made something. After a `fork` the driver's threads are gone, and its objects still the
/// parent's.
class Origin {
 public:
  bool is_inherited() const { return forks_ != count_forks(); }

 private:
  static unsigned count_forks();
  unsigned forks_ = count_forks();
};

/// Destroys Vulkan objects when it ends, the last made first, unless it is inherited.
class Cleanup {
 public:
  Cleanup() = default;
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup() {
    if (origin_.is_inherited()) return;
    for (; !actions_.empty(); actions_.pop_back()) actions_.back()();
  }

  void add(std::function<void()> action) { actions_.push_back(std::move(action)); }

 private:
  std::vector<std::function<void()>> actions_;
  Origin origin_;
};

inline constexpr const char* validation_layer = "VK_LAYER_KHRONOS_validation";

/// A Vulkan 1.2 instance. With KILN_VULKAN_VALIDATE set it runs the validation layer, and a complaint from
/// that aborts the process: nothing can then catch or overlook it.
class Instance {
 public:
  /// The one that is in use, or else a new one. Throws `unavailable` without a loader or a driver.
  static std::shared_ptr<const Instance> shared();

  /// A caller's, which is left as it is.
  explicit Instance(VkInstance handle);

  VkInstance handle() const { return handle_; }
  const Api& api() const { return api_; }

 private:
  Instance();

  Origin origin_;
  VkInstance handle_ = VK_NULL_HANDLE;
  Api api_;
  Cleanup cleanup_;
};

[[noreturn]] void throw_unavailable(std::string_view why);

}  // namespace kiln::vulkan
