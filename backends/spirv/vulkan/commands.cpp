#include "backends/spirv/vulkan/commands.h"

namespace kiln::vulkan {

namespace {

constexpr std::string_view recording = "record commands";

}  // namespace

Commands::Commands(ContextRef context, const std::function<void(Commands&)>& record)
    : context_(std::move(context)) {
  const Api& api = context_->api();
  // A pool of its own, because pools may not be shared between threads.
  const VkCommandPoolCreateInfo pool_info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                             context_->queue_family()};
  pool_ = context_->create(api.vkCreateCommandPool, pool_info, api.vkDestroyCommandPool, cleanup_, recording);
  begin();
  record(*this);
  end();
  cleanup_.add([this] { context_->outlast(last_run_); });
}

Commands::Commands(ContextRef context, VkCommandBuffer host, const std::function<void(Commands&)>& record)
    : context_(std::move(context)), buffers_{host} {
  full_barrier();
  record(*this);
  full_barrier();
}

void Commands::begin() {
  const Api& api = context_->api();
  const VkCommandBufferAllocateInfo allocation = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                                  pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(api.vkAllocateCommandBuffers(context_->device(), &allocation, &buffers_.emplace_back()), recording);
  const VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                         VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, nullptr};
  check(api.vkBeginCommandBuffer(handle(), &info), recording);
  work_ = 0;
  if (context_->is_adopted()) full_barrier();
}

void Commands::end() const {
  // Every submission of kiln's ends with this, so on a queue of its own none has to begin with it.
  context_->is_adopted() ? full_barrier() : barrier();
  check(context_->api().vkEndCommandBuffer(handle()), recording);
}

void Commands::reserve(double work) {
  if (pool_ != VK_NULL_HANDLE && work_ > 0 && work_ + work > context_->capabilities().submission_work) {
    end();
    begin();
  }
  work_ += work;
}

void Commands::submit() {
  for (const VkCommandBuffer& buffer : buffers_) last_run_ = context_->submit({&buffer, 1});
}

void Commands::barrier() const {
  constexpr VkPipelineStageFlags stages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags reads =
      VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
  const VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, writes,
                                  reads | writes | VK_ACCESS_HOST_WRITE_BIT};
  context_->api().vkCmdPipelineBarrier(handle(), stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory,
                                       0, nullptr, 0, nullptr);
}

void Commands::full_barrier() const {
  constexpr VkPipelineStageFlags stages = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
  const VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                                  VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  context_->api().vkCmdPipelineBarrier(handle(), stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory,
                                       0, nullptr, 0, nullptr);
}

void Commands::copy(const Range& from, const Range& to) const {
  const VkBufferCopy region = {from.offset, to.offset, from.range};
  if (region.size > 0) context_->api().vkCmdCopyBuffer(handle(), from.buffer, to.buffer, 1, &region);
}

void Commands::fill(const Range& range, std::uint32_t word) const {
  if (range.range > 0)
    context_->api().vkCmdFillBuffer(handle(), range.buffer, range.offset, range.range, word);
}

}  // namespace kiln::vulkan
