#pragma once

#include "backends/spirv/vulkan/commands.h"

namespace kiln::vulkan {

/// Times stretches of commands, one after another, by the device's own clock, which it must have.
class Stopwatch {
 public:
  Stopwatch(ContextRef context, std::uint32_t stretches);

  /// Records that the time is noted when all earlier work has finished. Stretch i ends at mark i + 1.
  void mark(const Commands& commands, std::uint32_t index) const;
  /// Each stretch's milliseconds, in a run that has ended.
  std::vector<double> read() const;

 private:
  ContextRef context_;
  std::uint32_t marks_;
  Cleanup cleanup_;
  VkQueryPool stamps_;
};

}  // namespace kiln::vulkan
