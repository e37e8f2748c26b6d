#include "backends/spirv/vulkan/stopwatch.h"

#include <array>

namespace kiln::vulkan {

namespace {

constexpr std::string_view timing = "time a run";
constexpr VkQueryPoolCreateInfo two_stamps = {
    VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0, VK_QUERY_TYPE_TIMESTAMP, 2, 0};

/// Notes the time at which all earlier work has finished.
Commands stamp(const ContextRef& context, VkQueryPool pool, std::uint32_t index) {
  return {context, [&](const Commands& commands) {
            context->api().vkCmdResetQueryPool(commands.handle(), pool, index, 1);
            context->api().vkCmdWriteTimestamp(commands.handle(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool,
                                               index);
          }};
}

}  // namespace

Stopwatch::Stopwatch(ContextRef context)
    : context_(std::move(context)),
      stamps_(context_->create(context_->api().vkCreateQueryPool, two_stamps,
                               context_->api().vkDestroyQueryPool, cleanup_, timing)),
      start_(stamp(context_, stamps_, 0)),
      stop_(stamp(context_, stamps_, 1)) {}

double Stopwatch::time(Commands& commands) const {
  commands.submit_between(start_, stop_);
  commands.wait();
  std::array<std::uint64_t, 2> ticks = {};
  check(context_->api().vkGetQueryPoolResults(context_->device(), stamps_, 0, 2, sizeof ticks, ticks.data(),
                                              sizeof ticks[0],
                                              VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        timing);
  const Capabilities& capabilities = context_->capabilities();
  const std::uint64_t passed = (ticks[1] - ticks[0]) & (~std::uint64_t{0} >> (64 - capabilities.clock_bits));
  return static_cast<double>(passed) * capabilities.tick_ns / 1e6;
}

}  // namespace kiln::vulkan
