#pragma once

#include "backends/spirv/vulkan/pipelines.h"
#include "ir/runtime/driver.h"

namespace kiln::vulkan {

class Job : public detail::Job {
 public:
  virtual const Context& context() const = 0;
  /// Adds one run to the caller's command buffer. From then on `wait` waits for the whole queue.
  virtual void record_into(VkCommandBuffer host) = 0;
};

/// Records the schedule into one command buffer. Throws `unsupported` for a buffer that is too large to bind.
std::unique_ptr<detail::Job> record_job(std::shared_ptr<const Pipelines> pipelines,
                                        const ir::Schedule& schedule,
                                        std::span<const detail::Region> buffers);

}  // namespace kiln::vulkan
