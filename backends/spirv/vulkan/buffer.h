#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/spirv/vulkan/context.h"

namespace kiln::vulkan {

/// A stretch of a buffer.
using Range = VkDescriptorBufferInfo;

inline Range part_of(const Range& range, std::uint64_t offset, std::uint64_t bytes) {
  return {range.buffer, range.offset + offset, bytes};
}

/// A buffer with memory of its own, whose contents start undefined. It must outlive the work that uses it.
class Buffer {
 public:
  enum class Place : std::uint8_t {
    device,  ///< Where kernels are fastest. It is mapped only if the device has unified memory.
    host,    ///< Always mapped.
  };

  Buffer(ContextRef context, std::uint64_t bytes, Place place);

  /// At least the bytes asked for, and never none: a multiple of 4.
  const Range& whole() const { return whole_; }
  bool is_mapped() const { return mapped_ != nullptr; }
  // These need a mapped buffer, which the device is not using.
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  void write(std::uint64_t offset, std::span<const std::byte> from) const;

 private:
  ContextRef context_;
  Range whole_ = {};
  VkMappedMemoryRange memory_ = zeroed<VkMappedMemoryRange>(VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE);
  std::byte* mapped_ = nullptr;
  Cleanup cleanup_;
};

}  // namespace kiln::vulkan
