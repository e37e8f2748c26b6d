#include "backends/spirv/vulkan/allocator.h"

#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "ir/support/messages.h"
#include "ir/support/round_up.h"

namespace kiln::vulkan {

namespace {

using ir::round_up;

/// Takes the first stretch that fits out of `gaps`, and returns its start.
std::optional<std::uint64_t> carve(std::map<std::uint64_t, std::uint64_t>& gaps, std::uint64_t bytes,
                                   std::uint64_t alignment) {
  for (auto gap = gaps.begin(); gap != gaps.end(); ++gap) {
    const auto [start, end] = *gap;
    const std::uint64_t first = round_up(start, alignment);
    if (first + bytes > end) continue;
    gaps.erase(gap);
    if (start < first) gaps.emplace(start, first);
    if (first + bytes < end) gaps.emplace(first + bytes, end);
    return first;
  }
  return std::nullopt;
}

void restore(std::map<std::uint64_t, std::uint64_t>& gaps, std::uint64_t start, std::uint64_t end) {
  if (auto after = gaps.extract(end)) end = after.mapped();
  const auto next = gaps.lower_bound(start);
  if (next != gaps.begin() && std::prev(next)->second == start) start = std::prev(next)->first;
  gaps[start] = end;
}

}  // namespace

Allocator::Allocator(const Api& api, const Physical& physical, VkDevice device)
    : api_(api), capabilities_(physical.capabilities), device_(device) {
  api_.vkGetPhysicalDeviceMemoryProperties(physical.handle, &memory_);
}

void Allocator::free_all() {
  for (const Block& block : blocks_) api_.vkFreeMemory(device_, block.whole.memory, nullptr);
}

Allocator::Kind Allocator::choose(std::uint32_t allowed_types, Place place) const {
  constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
  constexpr VkMemoryPropertyFlags cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  constexpr VkMemoryPropertyFlags coherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  // Best first. Vulkan promises a type that has the last.
  std::vector<VkMemoryPropertyFlags> wishes = {visible | cached, visible};
  if (place == Place::device) {
    wishes = {local, 0};
    if (capabilities_.unified_memory) wishes.insert(wishes.begin(), local | visible | cached | coherent);
  }
  for (const VkMemoryPropertyFlags wish : wishes) {
    for (std::uint32_t i = 0; i < memory_.memoryTypeCount; ++i) {
      if (((allowed_types >> i) & 1U) != 0 && (memory_.memoryTypes[i].propertyFlags & wish) == wish)
        return {i, (wish & visible) != 0};
    }
  }
  ir::bug("the Vulkan device has no memory for a buffer");
}

std::uint64_t Allocator::heap_bytes(Kind kind) const {
  return memory_.memoryHeaps[memory_.memoryTypes[kind.type].heapIndex].size;
}

std::uint64_t Allocator::shared_block_bytes(Kind kind) const {
  const std::uint64_t bytes =
      std::min({std::uint64_t{32} << 20, heap_bytes(kind) / 8, capabilities_.max_allocation_bytes});
  return bytes - bytes % capabilities_.atom_bytes;
}

Allocator::Block& Allocator::add_block(Kind kind, std::uint64_t bytes, std::string_view doing) {
  const auto refuse = [&](const std::string& why) {
    throw Error(ErrorCode::unsupported, fmt::format("Vulkan could not {}: {}", doing, why),
                "use fewer or smaller tensors, or another device or back end.");
  };
  if (bytes > heap_bytes(kind)) refuse(fmt::format("the device has {} bytes of memory", heap_bytes(kind)));
  if (blocks_.size() >= capabilities_.max_allocations)
    refuse(fmt::format("the device allows {} allocations", capabilities_.max_allocations));
  const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, bytes, kind.type};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  check(api_.vkAllocateMemory(device_, &info, nullptr, &memory), doing);
  void* address = nullptr;
  const VkResult mapping =
      kind.is_mapped ? api_.vkMapMemory(device_, memory, 0, VK_WHOLE_SIZE, 0, &address) : VK_SUCCESS;
  if (mapping != VK_SUCCESS) api_.vkFreeMemory(device_, memory, nullptr);
  check(mapping, doing);
  return blocks_.emplace_back(
      Block{kind, {memory, 0, bytes, static_cast<std::byte*>(address)}, {{0, bytes}}});
}

Allocator::Part Allocator::take(const VkMemoryRequirements& needs, Place place, std::string_view doing) {
  const Kind kind = choose(needs.memoryTypeBits, place);
  const std::uint64_t bytes = round_up(needs.size, capabilities_.atom_bytes);
  const std::uint64_t alignment =
      std::max(needs.alignment, capabilities_.atom_bytes);  // Both are powers of two.
  const auto part_at = [&](const Block& block, std::uint64_t offset) {
    return Part{block.whole.memory, offset, bytes, kind.is_mapped ? block.whole.mapped + offset : nullptr};
  };
  const std::scoped_lock lock(mutex_);
  for (Block& block : blocks_) {
    if (block.kind != kind) continue;
    if (const auto offset = carve(block.gaps, bytes, alignment)) return part_at(block, *offset);
  }
  const std::uint64_t shared = shared_block_bytes(kind);
  Block* block = nullptr;
  try {
    block = &add_block(kind, bytes <= shared / 4 ? shared : bytes, doing);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    // The device is nearly full: spare nothing, and ask for no more than is needed.
    std::erase_if(blocks_, [&](const Block& each) {
      if (each.is_unused()) api_.vkFreeMemory(device_, each.whole.memory, nullptr);
      return each.is_unused();
    });
    block = &add_block(kind, bytes, doing);
  }
  carve(block->gaps, bytes, alignment);
  return part_at(*block, 0);
}

void Allocator::give_back(const Part& part) {
  const std::scoped_lock lock(mutex_);
  const auto block =
      std::ranges::find(blocks_, part.memory, [](const Block& each) { return each.whole.memory; });
  restore(block->gaps, part.offset, part.offset + part.bytes);
  if (!block->is_unused()) return;
  // One spare block of each kind stays, or a loop of runs would allocate it each time.
  const auto is_spare = [&](const Block& each) { return each.kind == block->kind && each.is_unused(); };
  if (block->whole.bytes == shared_block_bytes(block->kind) && std::ranges::count_if(blocks_, is_spare) == 1)
    return;
  api_.vkFreeMemory(device_, block->whole.memory, nullptr);
  blocks_.erase(block);
}

}  // namespace kiln::vulkan
