// `ir-dump --emit report` for Vulkan.

#include <algorithm>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/report.h"
#include "backends/spirv/vulkan/pipelines.h"

namespace kiln {

namespace vulkan {

namespace {

/// Drivers name their statistics as they like, so these go by the words that they use.
bool tells_of_registers(std::string_view name) {
  return !name.starts_with("Pre-") &&
         std::ranges::any_of(std::array{"GPR", "egister", "pill"},
                             [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

std::string statistics_of(const Context& context, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR info = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr, pipeline,
                                            0};
  std::uint32_t count = 0;
  context.api().vkGetPipelineExecutableStatisticsKHR(context.device(), &info, &count, nullptr);
  std::vector all(
      count, zeroed<VkPipelineExecutableStatisticKHR>(VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR));
  context.api().vkGetPipelineExecutableStatisticsKHR(context.device(), &info, &count, all.data());
  std::string text;
  for (const VkPipelineExecutableStatisticKHR& each : all) {
    if (tells_of_registers(each.name)) text += fmt::format("{} {}, ", each.name, each.value.u64);
  }
  return text + "on " + context.capabilities().description;
}

/// For each kernel, what the first device's driver says of it, or why it says nothing.
std::function<std::string(std::size_t)> ask_driver(const ir::Module& module,
                                                   const CompileOptions& options) try {
  const auto context = std::make_shared<Context>(
      0,
      [](Capabilities& device) {
        if (device.has_statistics) return;
        throw Error(ErrorCode::unsupported, fmt::format("{} does not report them", device.description),
                    "use another driver.");
      },
      true);
  const auto pipelines = std::make_shared<const Pipelines>(
      context, spirv::compile(module, options, context->capabilities().profile),
      VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR);
  return [=](std::size_t kernel) { return statistics_of(*context, pipelines->pipeline(kernel).handle); };
} catch (const Error& error) {
  if (error.code() != ErrorCode::unavailable && error.code() != ErrorCode::unsupported) throw;
  return [=](std::size_t) { return "no registers, since " + error.diagnostic().message; };
}

}  // namespace

}  // namespace vulkan

std::string spirv::to_report(const Program& program, const CompileOptions& options) {
  const Shader shader = compile(ir::module_of(program), options);
  const auto statistics = vulkan::ask_driver(ir::module_of(program), options);
  return reports::report(ir::module_of(program), shader.plan, [&](std::size_t kernel) {
    return reports::describe_for_gpu(shader.plan.module().kernels[kernel],
                                     shader.interface.kernels[kernel].shared_bytes, statistics(kernel));
  });
}

}  // namespace kiln
