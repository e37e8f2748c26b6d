#pragma once

#include "backends/spirv/vulkan/pipelines.h"
#include "ir/runtime/driver.h"

namespace kiln::vulkan {

/// Records the schedule into one command buffer. Throws `unsupported` for a buffer that is too large to bind.
std::unique_ptr<detail::Job> record_job(std::shared_ptr<const Pipelines> pipelines,
                                        const ir::Schedule& schedule,
                                        std::span<const detail::Region> buffers);

}  // namespace kiln::vulkan
