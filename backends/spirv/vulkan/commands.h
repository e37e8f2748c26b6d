#pragma once

#include <functional>

#include "backends/spirv/vulkan/buffer.h"

namespace kiln::vulkan {

/// Commands that are recorded once and may be submitted many times. Each run sees all that was written before
/// it, and the host sees what it writes. Destroying them waits for their runs.
class Commands {
 public:
  Commands(ContextRef context, const std::function<void(Commands&)>& record);
  /// Adds to the caller's command buffer, which the caller submits.
  Commands(ContextRef context, VkCommandBuffer host, const std::function<void(Commands&)>& record);

  // One thread at a time may use these.
  void submit();
  /// Waits for its runs, and for no work that was queued after them.
  void wait() const { context_->wait(last_run_); }

  // For `record`.
  VkCommandBuffer handle() const { return buffers_.back(); }
  /// Call it ahead of so many operations. Where the submission would be too long it starts another, in which
  /// nothing is bound.
  void reserve(double work);
  /// What follows starts after what came before, and sees its writes.
  void barrier() const;
  /// As many bytes as `from` has.
  void copy(const Range& from, const Range& to) const;
  /// The range's offset and size must be multiples of 4.
  void fill(const Range& range, std::uint32_t word) const;

 private:
  void begin();
  void end() const;
  /// A barrier against any kind of work, which need not be kiln's.
  void full_barrier() const;

  ContextRef context_;
  VkCommandPool pool_ = VK_NULL_HANDLE;   ///< None for the caller's buffer.
  std::vector<VkCommandBuffer> buffers_;  ///< One for each submission.
  double work_ = 0;                       ///< In the last of them.
  Ticket last_run_ = 0;
  Cleanup cleanup_;
};

}  // namespace kiln::vulkan
