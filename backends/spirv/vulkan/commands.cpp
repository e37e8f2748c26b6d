#include "backends/spirv/vulkan/commands.h"

#include <array>

namespace kiln::vulkan {

Commands::Commands(ContextRef context, const std::function<void(const Commands&)>& record)
    : context_(std::move(context)) {
  constexpr std::string_view doing = "record commands";
  const Api& api = context_->api();
  // A pool of its own, because pools may not be shared between threads.
  const VkCommandPoolCreateInfo pool_info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                             context_->queue_family()};
  const VkCommandBufferAllocateInfo allocation = {
      VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
      context_->create(api.vkCreateCommandPool, pool_info, api.vkDestroyCommandPool, cleanup_, doing),
      VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(api.vkAllocateCommandBuffers(context_->device(), &allocation, &handle_), doing);
  const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                          VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, nullptr};
  check(api.vkBeginCommandBuffer(handle_, &begin), doing);
  record(*this);
  // Every submission ends with this, so none has to begin with it.
  barrier();
  check(api.vkEndCommandBuffer(handle_), doing);
  cleanup_.add([this] { context_->outlast(last_run_); });
}

void Commands::submit() { last_run_ = context_->submit({&handle_, 1}); }

void Commands::submit_between(const Commands& before, const Commands& after) {
  last_run_ = context_->submit(std::array{before.handle_, handle_, after.handle_});
}

void Commands::barrier() const {
  constexpr VkPipelineStageFlags stages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags reads =
      VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
  const VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes,
                                  reads | writes | VK_ACCESS_HOST_WRITE_BIT};
  context_->api().vkCmdPipelineBarrier(handle_, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0,
                                       nullptr, 0, nullptr);
}

void Commands::copy(const Range& from, const Range& to) const {
  const VkBufferCopy region = {from.offset, to.offset, from.range};
  if (region.size > 0) context_->api().vkCmdCopyBuffer(handle_, from.buffer, to.buffer, 1, &region);
}

void Commands::fill(const Range& range, std::uint32_t word) const {
  if (range.range > 0)
    context_->api().vkCmdFillBuffer(handle_, range.buffer, range.offset, range.range, word);
}

}  // namespace kiln::vulkan
