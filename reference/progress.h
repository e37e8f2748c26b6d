#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <kiln/evaluate.h>

#include "ir/core/module.h"

namespace kiln::reference {

/// Calls the caller's `progress` when it is due. Only the caller's thread may use it.
class Progress {
 public:
  using Time = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds interval{100};

  Progress(const ir::Module& module, const EvaluateOptions& options) : module_(module), options_(options) {}

  void start_diagnosis() { state_.diagnosing = true; }

  void start_kernel(std::size_t kernel, std::uint64_t groups) {
    state_.kernel = kernel;
    state_.groups = groups;
  }

  void report(std::uint64_t groups_done) {
    if (!options_.progress || Time::now() < due_) return;
    state_.kernel_name = module_.kernels[state_.kernel].name;
    state_.kernels = module_.kernels.size();
    state_.groups_done = groups_done;
    options_.progress(state_);
    due_ = Time::now() + interval;
  }

 private:
  const ir::Module& module_;
  const EvaluateOptions& options_;
  EvaluateProgress state_;
  Time::time_point due_ = Time::now() + interval;
};

}  // namespace kiln::reference
