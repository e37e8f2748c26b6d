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

/// A buffer and its memory, whose contents start undefined. It must outlive the work that uses it.
class Buffer {
 public:
  Buffer(ContextRef context, std::uint64_t bytes, Place place);

  /// At least the bytes asked for, and never none: a multiple of 4.
  const Range& whole() const { return whole_; }
  bool is_mapped() const { return memory_.mapped != nullptr; }
  // These need a mapped buffer. The device must not be using those bytes, nor any of a `host` buffer.
  void clear() const;
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  void write(std::uint64_t offset, std::span<const std::byte> from) const;

 private:
  void flush() const;
  void invalidate() const;

  ContextRef context_;
  Range whole_ = {};
  Allocator::Part memory_;
  Cleanup cleanup_;
};

}  // namespace kiln::vulkan
