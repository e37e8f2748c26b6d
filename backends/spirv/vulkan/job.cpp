#include "backends/spirv/vulkan/job.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include <fmt/core.h>

#include "backends/spirv/vulkan/commands.h"
#include "backends/spirv/vulkan/memory.h"
#include "backends/spirv/vulkan/stopwatch.h"
#include "ir/core/work.h"
#include "ir/launch/buffer_memory.h"
#include "ir/launch/grid.h"

namespace kiln::vulkan {

namespace {

constexpr std::string_view binding_buffers = "bind the buffers";

class RecordedJob final : public Job {
 public:
  RecordedJob(std::shared_ptr<const Pipelines> pipelines, const ir::Schedule& schedule,
              std::span<const detail::Region> buffers)
      : pipelines_(std::move(pipelines)),
        context_(pipelines_->context()),
        steps_(schedule.steps),
        regions_(buffers.begin(), buffers.end()),
        status_(context_, sizeof(std::uint32_t), Place::host) {
    status_.clear();
    for (std::size_t i = 0; i < regions_.size(); ++i) bound_.push_back(place(i));
    reserve_descriptors();
    for (const ir::Step& step : steps_)
      sets_.push_back(step.kind == ir::Step::Kind::dispatch ? descriptor_set(step) : VK_NULL_HANDLE);
    commands_.emplace(context_, [&](Commands& commands) { record(commands); });
  }

  const Context& context() const override { return *context_; }

  void record_into(VkCommandBuffer host) override {
    const std::scoped_lock lock(mutex_);
    const Commands added(context_, host, [&](Commands& commands) { record(commands); });
    is_in_host_ = true;
  }

  void start() override {
    const std::scoped_lock lock(mutex_);
    commands_->submit();
  }

  std::optional<double> start_timed() override {
    if (context_->capabilities().clock_bits == 0) return Job::start_timed();
    return time(timed_whole_, 1, [&](Commands& commands, const Stopwatch& stopwatch) {
      stopwatch.mark(commands, 0);
      record(commands);
      stopwatch.mark(commands, 1);
    })[0];
  }

  std::vector<double> time_steps() override {
    if (context_->capabilities().clock_bits == 0)
      throw Error(ErrorCode::unsupported, "this Vulkan device has no clock to time each step by",
                  "time the whole run, or use another device.");
    return time(timed_steps_, steps_.size(),
                [&](Commands& commands, const Stopwatch& stopwatch) { record(commands, &stopwatch); });
  }

  std::uint32_t wait() override {
    const std::scoped_lock lock(mutex_);
    is_in_host_ ? context_->wait(context_->latest()) : commands_->wait();
    std::uint32_t status = 0;
    status_.read(0, std::as_writable_bytes(std::span(&status, 1)));
    if (status != 0) status_.clear();
    if (status != spirv::loop_cut_status) return status;
    throw Error(
        ErrorCode::unsupported,
        fmt::format("this Vulkan driver ({}) stops a kernel's loops after 65,535 iterations in all, and "
                    "the program needs more",
                    context_->capabilities().description),
        "use a GPU or a newer lavapipe (conda-forge's mesa-lavapipe 26.2 has no such limit; point "
        "VK_ICD_FILENAMES at its lvp_icd JSON file), or spread the work over more invocations.");
  }

 private:
  /// The steps recorded again, with a stopwatch's marks.
  struct Timed {
    std::optional<Stopwatch> stopwatch;
    std::optional<Commands> commands;
  };

  std::vector<double> time(Timed& timed, std::size_t stretches,
                           const std::function<void(Commands&, const Stopwatch&)>& recording) {
    const std::scoped_lock lock(mutex_);
    if (!timed.commands) {
      timed.stopwatch.emplace(context_, static_cast<std::uint32_t>(stretches));
      timed.commands.emplace(context_, [&](Commands& commands) { recording(commands, *timed.stopwatch); });
    }
    timed.commands->submit();
    timed.commands->wait();
    return timed.stopwatch->read();
  }

  /// Where the kernels find a buffer. One that starts where the device cannot bind gets a stand-in, which
  /// each run copies it to and from.
  Range place(std::size_t binding) {
    if (regions_[binding].bytes == 0) return status_.whole();  // A descriptor cannot be empty.
    const Range home = range_of(regions_[binding]);
    if (home.offset % context_->capabilities().binding_alignment == 0) return home;
    moved_.push_back(binding);
    return part_of(owned_.emplace_back(context_, home.range, Place::device).whole(), 0, home.range);
  }

  /// One pool has a set for every dispatch.
  void reserve_descriptors() {
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 0};
    VkDescriptorPoolCreateInfo pool = {
        VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, 0, 1, &size};
    for (const ir::Step& step : steps_) {
      if (step.kind != ir::Step::Kind::dispatch) continue;
      ++pool.maxSets;
      size.descriptorCount += static_cast<std::uint32_t>(pipelines_->pipeline(step.index).bindings.size());
    }
    if (size.descriptorCount == 0) return;
    const Api& api = context_->api();
    descriptors_ = context_->create(api.vkCreateDescriptorPool, pool, api.vkDestroyDescriptorPool, cleanup_,
                                    binding_buffers);
  }

  Range hold(std::span<const std::byte> bytes) {
    const Buffer& buffer = owned_.emplace_back(context_, bytes.size(), Place::host);
    buffer.write(0, bytes);
    return part_of(buffer.whole(), 0, bytes.size());
  }

  void record(Commands& commands, const Stopwatch* of_steps = nullptr) {
    for (const std::size_t binding : moved_) commands.copy(range_of(regions_[binding]), bound_[binding]);
    if (!moved_.empty()) commands.barrier();
    for (std::uint32_t i = 0; i <= steps_.size(); ++i) {
      if (of_steps != nullptr) of_steps->mark(commands, i);
      if (i == steps_.size()) break;
      if (i > 0) commands.barrier();
      const ir::Step& step = steps_[i];
      if (step.kind == ir::Step::Kind::fill) {
        commands.reserve(static_cast<double>(bound_[step.index].range));
        fill(commands, bound_[step.index], ir::repeated_bits(step.fill));
      } else {
        dispatch(commands, step, sets_[i]);
      }
    }
    if (!moved_.empty()) commands.barrier();
    for (const std::size_t binding : moved_) {
      if (pipelines_->plan().buffers[binding]->access == BufferAccess::read) continue;
      commands.copy(bound_[binding], range_of(regions_[binding]));
    }
  }

  /// Vulkan fills whole words with one word. The rest is copied, without touching a byte past the range.
  void fill(const Commands& commands, const Range& range, std::uint64_t pattern) {
    const auto word = static_cast<std::uint32_t>(pattern);
    const std::uint64_t filled = word == pattern >> 32 ? range.range / 4 * 4 : 0;
    commands.fill(part_of(range, 0, filled), word);
    if (filled == range.range) return;
    const std::uint64_t seed = std::min<std::uint64_t>(range.range - filled, sizeof pattern);
    Range& held = patterns_[pattern];
    if (held.range == 0) held = hold(std::as_bytes(std::span(&pattern, 1)));
    commands.copy(part_of(held, 0, seed), part_of(range, filled, seed));
    for (std::uint64_t done = filled + seed; done < range.range; done *= 2) {
      const std::uint64_t bytes = std::min(done, range.range - done);
      commands.barrier();
      commands.copy(part_of(range, 0, bytes), part_of(range, done, bytes));
    }
  }

  Range descriptor(std::uint32_t binding, const ir::Step& step) {
    const ir::Plan& plan = pipelines_->plan();
    if (binding == spirv::status_binding(plan)) return status_.whole();
    if (binding == spirv::uniforms_binding(plan)) return hold(step.uniforms);
    const std::uint32_t own = step.buffers[plan.kernels[step.index].position_of(binding)];
    std::uint64_t allowed = context_->capabilities().max_binding_bytes;
    if (pipelines_->interface(step.index).read_as_bytes.contains(binding))
      allowed = std::min(allowed, spirv::max_elements);
    if (bound_[own].range <= allowed) return bound_[own];
    const ir::Symbol& buffer = *plan.buffers[own];
    throw Error(
        ErrorCode::unsupported,
        fmt::format("buffer `{}` has {} bytes, and this Vulkan device allows a kernel {} in one buffer",
                    buffer.name, bound_[own].range, allowed),
        "split it into smaller buffers, or use another device or back end.",
        plan.module().locate(buffer.where));
  }

  VkDescriptorSet descriptor_set(const ir::Step& step) {
    const Pipeline& pipeline = pipelines_->pipeline(step.index);
    if (pipeline.bindings.empty()) return VK_NULL_HANDLE;
    const Api& api = context_->api();
    const VkDescriptorSetAllocateInfo allocation = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                                    descriptors_, 1, &pipeline.set_layout};
    auto write = zeroed<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
    check(api.vkAllocateDescriptorSets(context_->device(), &allocation, &write.dstSet), binding_buffers);
    write.descriptorCount = 1;
    write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    for (const std::uint32_t binding : pipeline.bindings) {
      const Range range = descriptor(binding, step);
      write.dstBinding = binding;
      write.pBufferInfo = &range;
      api.vkUpdateDescriptorSets(context_->device(), 1, &write, 0, nullptr);
    }
    return write.dstSet;
  }

  double work_of_group(const ir::Step& step) const {
    const ir::Plan& plan = pipelines_->plan();
    std::unordered_map<const ir::Symbol*, double> uniforms;
    for (const auto& [symbol, offset] : plan.kernels[step.index].uniforms) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, &step.uniforms[offset], size_of(symbol->type));
      uniforms.emplace(symbol.get(), Scalar::from_bits(symbol->type, bits).to_double());
    }
    const ir::Kernel& kernel = plan.module().kernels[step.index];
    return ir::estimate_work(kernel.body, uniforms) * kernel.invocations();
  }

  /// The largest piece of the step's grid that the device takes, and that fits in a submission.
  std::array<std::uint32_t, 3> largest_piece(const ir::Step& step, double group_work) const {
    constexpr double max_cuts = 1024;  // The estimate may be far too high.
    const Capabilities& device = context_->capabilities();
    const double invocations = pipelines_->plan().module().kernels[step.index].invocations();
    const double all = static_cast<double>(step.groups[0]) * step.groups[1] * step.groups[2];
    double groups = std::max(
        {device.submission_work / group_work, device.busy_invocations / invocations, all / max_cuts});
    std::array<std::uint32_t, 3> piece = {};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      piece[axis] = static_cast<std::uint32_t>(
          std::clamp<double>(groups, 1, std::min(device.max_groups[axis], step.groups[axis])));
      groups /= piece[axis];
    }
    return piece;
  }

  void dispatch(Commands& commands, const ir::Step& step, VkDescriptorSet set) {
    const Api& api = context_->api();
    const Pipeline& pipeline = pipelines_->pipeline(step.index);
    const auto push = [&](std::size_t offset, std::span<const std::byte> bytes) {
      api.vkCmdPushConstants(commands.handle(), pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT,
                             static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(bytes.size()),
                             bytes.data());
    };
    const double group_work = work_of_group(step);
    for (const auto& [first, count] : ir::cut_grid(step.groups, largest_piece(step, group_work))) {
      // The pieces are independent, but the validation layer cannot tell.
      if (first != ir::GridPiece().first) commands.barrier();
      commands.reserve(group_work * count[0] * count[1] * count[2]);
      api.vkCmdBindPipeline(commands.handle(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
      if (set != VK_NULL_HANDLE)
        api.vkCmdBindDescriptorSets(commands.handle(), VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1,
                                    &set, 0, nullptr);
      if (!step.uniforms.empty() && !pipelines_->interface(step.index).spills_uniforms)
        push(sizeof(spirv::LaunchHeader), step.uniforms);
      const spirv::LaunchHeader header = {first, step.groups};
      push(0, std::as_bytes(std::span(&header, 1)));
      api.vkCmdDispatch(commands.handle(), count[0], count[1], count[2]);
    }
  }

  std::shared_ptr<const Pipelines> pipelines_;
  ContextRef context_;
  std::vector<ir::Step> steps_;
  std::vector<VkDescriptorSet> sets_;  ///< By step.
  std::vector<detail::Region> regions_;
  Buffer status_;
  std::list<Buffer> owned_;
  std::map<std::uint64_t, Range> patterns_;  ///< Of fills. Recording again allocates none.
  bool is_in_host_ = false;                  ///< In a command buffer of the caller's.
  std::vector<Range> bound_;                 ///< By binding number.
  std::vector<std::size_t> moved_;           ///< The bindings that have a stand-in.
  VkDescriptorPool descriptors_ = VK_NULL_HANDLE;
  Cleanup cleanup_;
  std::mutex mutex_;  ///< No run starts while the status word is read and cleared.
  Timed timed_whole_, timed_steps_;
  std::optional<Commands> commands_;  ///< Last, so that it waits before anything that it uses is destroyed.
};

}  // namespace

std::unique_ptr<detail::Job> record_job(std::shared_ptr<const Pipelines> pipelines,
                                        const ir::Schedule& schedule,
                                        std::span<const detail::Region> buffers) {
  return std::make_unique<RecordedJob>(std::move(pipelines), schedule, buffers);
}

}  // namespace kiln::vulkan
