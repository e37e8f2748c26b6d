#include "tests/backends/vulkan_card.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

extern "C" {
kiln::test::Card kiln_card;
}

namespace {

// clang-format off
#define KILN_WRAPPED(X)                                                                                     \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2)                       \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceMemoryProperties2) X(GetBufferMemoryRequirements) \
  X(AllocateMemory) X(FreeMemory) X(MapMemory) X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges)   \
  X(QueueSubmit) X(WaitSemaphores) X(DestroyDevice)
// clang-format on

struct {
#define KILN_DECLARE(name) PFN_vk##name name = nullptr;
  KILN_WRAPPED(KILN_DECLARE)
} real;

constexpr std::uint32_t local_type = 0;
constexpr std::uint32_t cached_type = 2;
constexpr std::uint32_t memory_types = 3;

struct Allocation {
  std::uint32_t type = 0;
  std::uint64_t bytes = 0;
  std::byte* data = nullptr;
  std::vector<std::byte> cache;  ///< What the host sees of memory that is not coherent.
};

struct Submission {
  VkQueue queue;
  std::vector<VkCommandBuffer> commands;
  VkSemaphore timeline;
  std::uint64_t value;
};

struct DeviceState {
  std::map<VkDeviceMemory, Allocation> allocations;
  std::uint64_t local_bytes = 0;
};

std::mutex mutex;
std::map<VkDevice, DeviceState> devices;
std::deque<Submission> waiting;
bool is_lost = false;

bool gets_lost() {
  if (kiln_card.calls_until_lost == 1) is_lost = true;
  if (kiln_card.calls_until_lost > 0) --kiln_card.calls_until_lost;
  if (is_lost) waiting.clear();
  return is_lost;
}

void disguise(VkPhysicalDeviceProperties& properties) {
  properties.deviceType =
      kiln_card.is_integrated ? VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  std::snprintf(properties.deviceName, sizeof properties.deviceName, "Stand-in Card 4090");
  VkPhysicalDeviceLimits& limits = properties.limits;
  limits.maxPushConstantsSize = 128;
  limits.maxStorageBufferRange = 1U << 27;
  limits.maxMemoryAllocationCount = 4096;
  limits.maxPerStageDescriptorStorageBuffers = kiln_card.storage_buffers;
  limits.maxComputeSharedMemorySize = 16384;
  limits.maxComputeWorkGroupInvocations = 128;
  std::ranges::fill(limits.maxComputeWorkGroupCount, 65535);
  std::ranges::fill(limits.maxComputeWorkGroupSize, 128);
  limits.maxComputeWorkGroupSize[2] = 64;
  limits.minStorageBufferOffsetAlignment = 256;
  limits.nonCoherentAtomSize = 256;
}

void GetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real.GetPhysicalDeviceProperties(device, properties);
  disguise(*properties);
}

void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  real.GetPhysicalDeviceProperties2(device, properties);
  disguise(properties->properties);
}

void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice /*device*/,
                                       VkPhysicalDeviceMemoryProperties* memory) {
  constexpr VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  *memory = {
      memory_types,
      {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0},
       {visible | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, 1},
       {visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1}},
      2,
      {{kiln::test::card_memory_bytes, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {kiln::test::card_memory_bytes, 0}}};
}

void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* memory) {
  GetPhysicalDeviceMemoryProperties(device, &memory->memoryProperties);
}

void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  real.GetBufferMemoryRequirements(device, buffer, needs);
  needs->alignment = std::max<VkDeviceSize>(needs->alignment, 256);
  needs->memoryTypeBits = (1U << memory_types) - 1;
}

VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                        const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  const std::scoped_lock lock(mutex);
  DeviceState& state = devices[device];
  const std::uint64_t local_bytes = info->memoryTypeIndex == local_type ? info->allocationSize : 0;
  if (state.local_bytes + local_bytes > kiln::test::card_memory_bytes) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkMemoryAllocateInfo plain = *info;
  plain.memoryTypeIndex = 0;
  void* data = nullptr;
  VkResult result = real.AllocateMemory(device, &plain, callbacks, memory);
  if (result == VK_SUCCESS) result = real.MapMemory(device, *memory, 0, VK_WHOLE_SIZE, 0, &data);
  if (result != VK_SUCCESS) return result;
  std::memset(data, 0xa5, info->allocationSize);
  state.allocations[*memory] = {
      info->memoryTypeIndex, info->allocationSize, static_cast<std::byte*>(data),
      std::vector<std::byte>(info->memoryTypeIndex == cached_type ? info->allocationSize : 0)};
  state.local_bytes += local_bytes;
  ++kiln_card.allocations;
  return result;
}

void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* callbacks) {
  const std::scoped_lock lock(mutex);
  DeviceState& state = devices[device];
  if (const auto freed = state.allocations.extract(memory)) {
    if (freed.mapped().type == local_type) state.local_bytes -= freed.mapped().bytes;
    --kiln_card.allocations;
  }
  real.FreeMemory(device, memory, callbacks);
}

VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize /*size*/,
                   VkMemoryMapFlags /*flags*/, void** address) {
  const std::scoped_lock lock(mutex);
  Allocation& allocation = devices[device].allocations.at(memory);
  if (allocation.type == local_type) return VK_ERROR_MEMORY_MAP_FAILED;
  *address = (allocation.type == cached_type ? allocation.cache.data() : allocation.data) + offset;
  return VK_SUCCESS;
}

VkResult transfer(VkDevice device, std::uint32_t count, const VkMappedMemoryRange* ranges, bool to_host) {
  const std::scoped_lock lock(mutex);
  for (const VkMappedMemoryRange* range = ranges; range != ranges + count; ++range) {
    Allocation& allocation = devices[device].allocations.at(range->memory);
    if (allocation.type != cached_type) continue;
    std::byte* const host = allocation.cache.data() + range->offset;
    std::byte* const card = allocation.data + range->offset;
    std::memcpy(to_host ? host : card, to_host ? card : host,
                std::min(range->size, allocation.bytes - range->offset));
  }
  return VK_SUCCESS;
}

VkResult FlushMappedMemoryRanges(VkDevice device, std::uint32_t count, const VkMappedMemoryRange* ranges) {
  return transfer(device, count, ranges, false);
}

VkResult InvalidateMappedMemoryRanges(VkDevice device, std::uint32_t count,
                                      const VkMappedMemoryRange* ranges) {
  return transfer(device, count, ranges, true);
}

/// Takes only what kiln submits: one batch, which signals one timeline.
VkResult QueueSubmit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* info, VkFence fence) {
  const std::scoped_lock lock(mutex);
  if (gets_lost()) return VK_ERROR_DEVICE_LOST;
  const auto* values = static_cast<const VkTimelineSemaphoreSubmitInfo*>(info->pNext);
  if (count != 1 || fence != VK_NULL_HANDLE || info->waitSemaphoreCount != 0 ||
      info->signalSemaphoreCount != 1 || values == nullptr)
    return VK_ERROR_UNKNOWN;
  waiting.push_back({queue,
                     {info->pCommandBuffers, info->pCommandBuffers + info->commandBufferCount},
                     *info->pSignalSemaphores,
                     *values->pSignalSemaphoreValues});
  ++kiln_card.waiting;
  return VK_SUCCESS;
}

VkResult run(const Submission& submission) {
  const VkTimelineSemaphoreSubmitInfo values = {
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 0, nullptr, 1, &submission.value};
  const VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             &values,
                             0,
                             nullptr,
                             nullptr,
                             static_cast<std::uint32_t>(submission.commands.size()),
                             submission.commands.data(),
                             1,
                             &submission.timeline};
  --kiln_card.waiting;
  return real.QueueSubmit(submission.queue, 1, &info, VK_NULL_HANDLE);
}

VkResult WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo* info, std::uint64_t timeout) {
  std::unique_lock lock(mutex);
  if (gets_lost()) return VK_ERROR_DEVICE_LOST;
  for (auto next = waiting.begin(); next != waiting.end();) {
    if (next->timeline != *info->pSemaphores || next->value > *info->pValues) {
      ++next;
      continue;
    }
    if (const VkResult result = run(*next); result != VK_SUCCESS) return result;
    next = waiting.erase(next);
  }
  lock.unlock();
  return real.WaitSemaphores(device, info, timeout);
}

void DestroyDevice(VkDevice device, const VkAllocationCallbacks* callbacks) {
  const std::scoped_lock lock(mutex);
  is_lost = false;
  devices.erase(device);
  real.DestroyDevice(device, callbacks);
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name);

PFN_vkVoidFunction wrap(std::string_view name, PFN_vkVoidFunction function) {
#define KILN_WRAP(each)                                   \
  if (function != nullptr && name == "vk" #each) {        \
    real.each = reinterpret_cast<PFN_vk##each>(function); \
    return reinterpret_cast<PFN_vkVoidFunction>(each);    \
  }
  KILN_WRAPPED(KILN_WRAP)
  return function;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name) {
  return wrap(name, real.GetDeviceProcAddr(device, name));
}

/// From the lavapipe that this process has loaded already, or else from the system's.
template <class Function>
Function* from_lavapipe(const char* name) {
  static void* const library = dlopen("libvulkan_lvp.so", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

}  // namespace

extern "C" VkResult vk_icdNegotiateLoaderICDInterfaceVersion(std::uint32_t* version) {
  *version = std::min(*version, 5U);
  auto* const negotiate = from_lavapipe<VkResult(std::uint32_t*)>("vk_icdNegotiateLoaderICDInterfaceVersion");
  return negotiate != nullptr ? negotiate(version) : VK_ERROR_INCOMPATIBLE_DRIVER;
}

extern "C" PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  return wrap(name, from_lavapipe<PFN_vkVoidFunction(VkInstance, const char*)>("vk_icdGetInstanceProcAddr")(
                        instance, name));
}

extern "C" PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
  // The loader finds by this the functions that are newer than itself.
  auto* const find =
      from_lavapipe<PFN_vkVoidFunction(VkInstance, const char*)>("vk_icdGetPhysicalDeviceProcAddr");
  return find != nullptr ? wrap(name, find(instance, name)) : nullptr;
}
