#pragma once

#include "backends/spirv/vulkan/commands.h"

namespace kiln::vulkan {

/// Times commands by the device's own clock, which it must have.
class Stopwatch {
 public:
  explicit Stopwatch(ContextRef context);

  /// Runs them, waits, and returns the milliseconds that they took.
  double time(Commands& commands) const;

 private:
  ContextRef context_;
  Cleanup cleanup_;
  VkQueryPool stamps_;
  Commands start_;
  Commands stop_;
};

}  // namespace kiln::vulkan
