#pragma once

#include <functional>

#include "backends/spirv/vulkan/buffer.h"

namespace kiln::vulkan {

/// A command buffer that is recorded once and may be submitted many times. Each run sees all that was written
/// before it, and the host sees what it writes. Destroying it waits for its runs.
class Commands {
 public:
  Commands(ContextRef context, const std::function<void(const Commands&)>& record);

  // One thread at a time may use these.
  void submit();
  /// In one submission with two others, which must be waited for before they are destroyed.
  void submit_between(const Commands& before, const Commands& after);
  /// Waits for its runs, and for no work that was queued after them.
  void wait() const { context_->wait(last_run_); }

  // For `record`.
  VkCommandBuffer handle() const { return handle_; }
  /// What follows starts after what came before, and sees its writes.
  void barrier() const;
  /// As many bytes as `from` has.
  void copy(const Range& from, const Range& to) const;
  /// The range's offset and size must be multiples of 4.
  void fill(const Range& range, std::uint32_t word) const;

 private:
  ContextRef context_;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
  Ticket last_run_ = 0;
  Cleanup cleanup_;
};

}  // namespace kiln::vulkan
