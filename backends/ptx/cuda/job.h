#pragma once

#include "backends/ptx/cuda/module.h"
#include "ir/runtime/driver.h"

namespace kiln::cuda {

/// Lays out every launch's arguments, so that a run only queues them. A job of many steps that runs a
/// second time is replayed as a CUDA graph from then on.
std::unique_ptr<detail::Job> prepare_job(std::shared_ptr<const Module> module, const ir::Schedule& schedule,
                                         std::span<const detail::Region> buffers);
/// Whether `prepare_job` made it.
bool is_cuda_job(const detail::Job& job);

}  // namespace kiln::cuda
