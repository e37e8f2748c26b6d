#include "backends/spirv/vulkan/buffer.h"

#include <algorithm>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::vulkan {

namespace {

VkMappedMemoryRange range_of(const Allocator::Part& part) {
  return {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, part.memory, part.offset, part.bytes};
}

}  // namespace

Buffer::Buffer(ContextRef context, std::uint64_t bytes, Place place) : context_(std::move(context)) {
  const Api& api = context_->api();
  const Capabilities& capabilities = context_->capabilities();
  if (bytes > capabilities.max_allocation_bytes) {
    throw Error(ErrorCode::unsupported,
                fmt::format("an allocation of {} bytes is needed, and this Vulkan device allows {}", bytes,
                            capabilities.max_allocation_bytes),
                "split the data into smaller buffers, or use the `cpu` back end.");
  }
  auto info = zeroed<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = std::max<std::uint64_t>((bytes + 3) / 4 * 4, 8);
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  const std::string doing = fmt::format("allocate {} bytes", bytes);
  cleanup_.add([this] {
    if (memory_.bytes > 0) context_->allocator().give_back(memory_);
  });
  whole_ = {context_->create(api.vkCreateBuffer, info, api.vkDestroyBuffer, cleanup_, doing), 0, info.size};

  VkMemoryRequirements needs = {};
  api.vkGetBufferMemoryRequirements(context_->device(), whole_.buffer, &needs);
  memory_ = context_->allocator().take(needs, place, doing);
  check(api.vkBindBufferMemory(context_->device(), whole_.buffer, memory_.memory, memory_.offset), doing);
}

// Where the memory is coherent, flushing and invalidating do nothing.

void Buffer::flush() const {
  const VkMappedMemoryRange range = range_of(memory_);
  check(context_->api().vkFlushMappedMemoryRanges(context_->device(), 1, &range), "write memory");
}

void Buffer::invalidate() const {
  const VkMappedMemoryRange range = range_of(memory_);
  check(context_->api().vkInvalidateMappedMemoryRanges(context_->device(), 1, &range), "read memory");
}

void Buffer::clear() const {
  std::fill_n(memory_.mapped, whole_.range, std::byte{0});
  flush();
}

void Buffer::read(std::uint64_t offset, std::span<std::byte> into) const {
  invalidate();
  std::copy_n(memory_.mapped + offset, into.size(), into.data());
}

void Buffer::write(std::uint64_t offset, std::span<const std::byte> from) const {
  // A flush writes whole cache lines back, so those at the two ends must not be stale.
  invalidate();
  std::ranges::copy(from, memory_.mapped + offset);
  flush();
}

}  // namespace kiln::vulkan
