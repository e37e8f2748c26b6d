#include "backends/spirv/vulkan/stopwatch.h"

namespace kiln::vulkan {

constexpr std::string_view timing = "time a run";

Stopwatch::Stopwatch(ContextRef context, std::uint32_t stretches)
    : context_(std::move(context)),
      marks_(stretches + 1),
      stamps_(context_->create(context_->api().vkCreateQueryPool,
                               VkQueryPoolCreateInfo{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                                     VK_QUERY_TYPE_TIMESTAMP, marks_, 0},
                               context_->api().vkDestroyQueryPool, cleanup_, timing)) {}

void Stopwatch::mark(const Commands& commands, std::uint32_t index) const {
  context_->api().vkCmdResetQueryPool(commands.handle(), stamps_, index, 1);
  context_->api().vkCmdWriteTimestamp(commands.handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, stamps_,
                                      index);
}

std::vector<double> Stopwatch::read() const {
  std::vector<std::uint64_t> ticks(marks_);
  check(context_->api().vkGetQueryPoolResults(context_->device(), stamps_, 0, marks_,
                                              marks_ * sizeof ticks[0], ticks.data(), sizeof ticks[0],
                                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        timing);
  const Capabilities& capabilities = context_->capabilities();
  std::vector<double> ms;
  for (std::size_t i = 1; i < ticks.size(); ++i) {
    const std::uint64_t passed =
        (ticks[i] - ticks[i - 1]) & (~std::uint64_t{0} >> (64 - capabilities.clock_bits));
    ms.push_back(static_cast<double>(passed) * capabilities.tick_ns / 1e6);
  }
  return ms;
}

}  // namespace kiln::vulkan
