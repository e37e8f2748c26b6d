#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <string_view>

#include "backends/spirv/vulkan/physical.h"

namespace kiln::vulkan {

enum class Place : std::uint8_t {
  device,  ///< Where kernels are fastest. It is mapped only if the host can share it with a running kernel.
  host,    ///< Always mapped, and perhaps not coherent.
};

/// Hands out a device's memory, to any thread. A device may allow as few as 4,096 allocations, and each is
/// slow, so small buffers are parts of larger ones.
class Allocator {
 public:
  /// Its offset and size are whole atoms, so flushing it touches no other.
  struct Part {
    VkDeviceMemory memory = VK_NULL_HANDLE;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::byte* mapped = nullptr;
  };

  Allocator(const Api& api, const Physical& physical, VkDevice device);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator() = default;

  /// Call it before the device is destroyed.
  void free_all();

  /// Its contents are undefined. `doing` is for `check`.
  Part take(const VkMemoryRequirements& needs, Place place, std::string_view doing);
  void give_back(const Part& part);

 private:
  struct Kind {
    std::uint32_t type = 0;
    bool is_mapped = false;
    bool operator==(const Kind&) const = default;
  };
  struct Block {
    Kind kind;
    Part whole;
    std::map<std::uint64_t, std::uint64_t> gaps;  ///< From start to end; no two touch.

    bool is_unused() const {
      return !gaps.empty() && gaps.begin()->first == 0 && gaps.begin()->second == whole.bytes;
    }
  };

  Kind choose(std::uint32_t allowed_types, Place place) const;
  std::uint64_t heap_bytes(Kind kind) const;
  std::uint64_t shared_block_bytes(Kind kind) const;
  Block& add_block(Kind kind, std::uint64_t bytes, std::string_view doing);

  const Api& api_;
  const Capabilities& capabilities_;
  VkDevice device_;
  VkPhysicalDeviceMemoryProperties memory_ = {};
  std::mutex mutex_;
  std::list<Block> blocks_;
};

}  // namespace kiln::vulkan
