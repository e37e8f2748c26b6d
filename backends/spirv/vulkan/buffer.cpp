#include "backends/spirv/vulkan/buffer.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/messages.h"

namespace kiln::vulkan {

namespace {

constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

/// The properties to look for, best first. Vulkan promises a type that has the last.
std::vector<VkMemoryPropertyFlags> wishes(Buffer::Place place, bool unified) {
  if (place == Buffer::Place::host) return {visible | cached, visible};
  if (unified) return {local | visible | cached, local | visible, visible};
  return {local, 0};
}

std::uint32_t memory_type(const VkPhysicalDeviceMemoryProperties& memory, std::uint32_t allowed,
                          const std::vector<VkMemoryPropertyFlags>& wishes) {
  for (const VkMemoryPropertyFlags wish : wishes) {
    for (std::uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
      if (((allowed >> i) & 1U) != 0 && (memory.memoryTypes[i].propertyFlags & wish) == wish) return i;
    }
  }
  ir::bug("the Vulkan device has no memory for a buffer");
}

}  // namespace

Buffer::Buffer(ContextRef context, std::uint64_t bytes, Place place) : context_(std::move(context)) {
  const Api& api = context_->api();
  const Abilities& abilities = context_->abilities();
  if (bytes > abilities.max_allocation_bytes) {
    throw Error(ErrorCode::unsupported,
                fmt::format("an allocation of {} bytes is needed, and this Vulkan device allows {}", bytes,
                            abilities.max_allocation_bytes),
                "split the data into smaller buffers, or use the `cpu` back end.");
  }
  auto info = zeroed<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = std::max<std::uint64_t>((bytes + 3) / 4 * 4, 8);
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  const std::string doing = fmt::format("allocate {} bytes", bytes);
  whole_ = {context_->create(api.vkCreateBuffer, info, api.vkDestroyBuffer, cleanup_, doing), 0, info.size};

  VkMemoryRequirements needs = {};
  api.vkGetBufferMemoryRequirements(context_->device(), whole_.buffer, &needs);
  const VkMemoryAllocateInfo allocation = {
      VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
      memory_type(context_->memory(), needs.memoryTypeBits, wishes(place, abilities.unified_memory))};
  memory_.memory = context_->create(api.vkAllocateMemory, allocation, api.vkFreeMemory, cleanup_, doing);
  memory_.size = VK_WHOLE_SIZE;
  check(api.vkBindBufferMemory(context_->device(), whole_.buffer, memory_.memory, 0), doing);
  if (place == Place::device && !abilities.unified_memory) return;
  void* address = nullptr;
  check(api.vkMapMemory(context_->device(), memory_.memory, 0, VK_WHOLE_SIZE, 0, &address), doing);
  mapped_ = static_cast<std::byte*>(address);
}

// The memory need not be coherent. Where it is, flushing and invalidating do nothing.

void Buffer::read(std::uint64_t offset, std::span<std::byte> into) const {
  check(context_->api().vkInvalidateMappedMemoryRanges(context_->device(), 1, &memory_), "read memory");
  std::copy_n(mapped_ + offset, into.size(), into.data());
}

void Buffer::write(std::uint64_t offset, std::span<const std::byte> from) const {
  // A flush writes whole cache lines back, so those at the two ends must not be stale.
  check(context_->api().vkInvalidateMappedMemoryRanges(context_->device(), 1, &memory_), "write memory");
  std::ranges::copy(from, mapped_ + offset);
  check(context_->api().vkFlushMappedMemoryRanges(context_->device(), 1, &memory_), "write memory");
}

}  // namespace kiln::vulkan
