#include "backends/ptx/cuda/job.h"

#include <algorithm>
#include <functional>
#include <list>

#include "backends/ptx/cuda/memory.h"
#include "ir/launch/grid.h"

namespace kiln::cuda {

namespace {

using Grid = std::array<std::uint32_t, 3>;

constexpr std::string_view timing = "time the run";

/// One step, and for a dispatch the address of each argument that ptx/launch.h lists.
struct Command {
  ir::Step step;
  Grid first_group = {};  ///< Of the piece that is being launched.
  std::vector<ir::GridPiece> pieces = {};
  std::vector<void*> arguments = {};
};

/// A buffer that starts where the kernels cannot use it, and the aligned one that each run copies it to.
struct Moved {
  Address home;
  Address stand_in;
  std::size_t bytes;
  bool is_written;
};

class QueuedJob final : public detail::Job {
 public:
  QueuedJob(std::shared_ptr<const Module> module, const ir::Schedule& schedule,
            std::span<const detail::Region> buffers)
      : module_(std::move(module)),
        context_(*module_->context()),
        api_(context_.api()),
        regions_(buffers.begin(), buffers.end()) {
    // A kernel that cannot fault never uses the address.
    if (std::ranges::any_of(plan().kernels, &ir::KernelPlan::can_fault)) status_ = own(sizeof(std::uint32_t));
    for (std::size_t binding = 0; binding < regions_.size(); ++binding) addresses_.push_back(place(binding));
    for (const ir::Step& step : schedule.steps) {
      commands_.push_back({step});
      if (step.kind == ir::Step::Kind::dispatch) lay_out(commands_.back());
    }
  }

  ~QueuedJob() override {
    context_.release([this] {
      for (Event event : events_) {
        if (event != nullptr) api_.cuEventDestroy_v2(event);
      }
    });
  }

  void start() override {
    const Context::Current current(context_);
    const std::scoped_lock lock(context_.queue_mutex());
    queue();
  }

  std::optional<double> start_timed() override {
    return time(1, [&] {
      mark(0);
      queue();
      mark(1);
    })[0];
  }

  std::vector<double> time_steps() override {
    return time(commands_.size(), [&] { queue(true); });
  }

  std::uint32_t wait() override {
    constexpr std::string_view reading = "finish its work";
    const Context::Current current(context_);
    const std::scoped_lock lock(context_.queue_mutex());
    std::uint32_t status = 0;
    if (status_ != 0)
      api_.check(api_.cuMemcpyDtoHAsync_v2(&status, status_, sizeof status, context_.stream()), reading);
    context_.finish();
    if (status != 0) api_.check(api_.cuMemsetD32Async(status_, 0, 1, context_.stream()), reading);
    return status;
  }

 private:
  const ir::Plan& plan() const { return module_->plan(); }

  /// `work` marks the start of each of so many stretches, and the end of the last. Gives their milliseconds.
  std::vector<double> time(std::size_t stretches, const std::function<void()>& work) {
    const Context::Current current(context_);
    const std::scoped_lock lock(context_.queue_mutex());
    events_.resize(std::max(events_.size(), stretches + 1));
    for (Event& event : events_) {
      if (event == nullptr) api_.check(api_.cuEventCreate(&event, 0), timing);
    }
    work();
    context_.finish();
    std::vector<double> all;
    for (std::size_t i = 0; i < stretches; ++i) {
      float milliseconds = 0;
      api_.check(api_.cuEventElapsedTime(&milliseconds, events_[i], events_[i + 1]), timing);
      all.push_back(milliseconds);
    }
    return all;
  }

  void mark(std::size_t event) const {
    api_.check(api_.cuEventRecord(events_[event], context_.stream()), timing);
  }

  Address own(std::size_t bytes) { return owned_.emplace_back(module_->context(), nullptr, bytes).address(); }

  Address place(std::size_t binding) {
    const detail::Region& region = regions_[binding];
    if (region.bytes == 0) return 0;
    const Address home = address_of(region);
    if (home % module_->alignment(binding) == 0) return home;
    moved_.push_back(
        {home, own(region.bytes), region.bytes, plan().buffers[binding]->access != BufferAccess::read});
    return moved_.back().stand_in;
  }

  void lay_out(Command& command) {
    ir::Step& step = command.step;
    command.pieces = ir::cut_grid(step.groups, context_.card().max_grid);
    const ir::KernelPlan& kernel = plan().kernels[step.index];
    std::vector<void*>& arguments = command.arguments;
    for (const std::uint32_t binding : step.buffers) arguments.push_back(&addresses_[binding]);
    arguments.push_back(&status_);
    for (const ir::UniformSlot& slot : kernel.uniforms) arguments.push_back(&step.uniforms[slot.offset]);
    for (std::uint32_t& count : step.groups) arguments.push_back(&count);
    for (std::uint32_t& first : command.first_group) arguments.push_back(&first);
  }

  void queue(bool marks_steps = false) {
    for (const Moved& buffer : moved_) copy(buffer.stand_in, buffer.home, buffer.bytes);
    std::size_t marks = 0;
    for (Command& command : commands_) {
      if (marks_steps) mark(marks++);
      const ir::Step& step = command.step;
      if (step.kind == ir::Step::Kind::fill) {
        fill(addresses_[step.index], regions_[step.index].bytes, step.fill);
      } else {
        dispatch(command);
      }
    }
    if (marks_steps) mark(marks);
    for (const Moved& buffer : moved_) {
      if (buffer.is_written) copy(buffer.home, buffer.stand_in, buffer.bytes);
    }
  }

  void copy(Address to, Address from, std::size_t bytes) const {
    api_.check(api_.cuMemcpyDtoDAsync_v2(to, from, bytes, context_.stream()), "copy a buffer");
  }

  void fill(Address start, std::size_t bytes, Scalar value) const {
    const auto check = [&](Result result) { api_.check(result, "fill a buffer"); };
    Stream stream = context_.stream();
    const std::size_t width = size_of(value.type());
    const auto low = static_cast<std::uint32_t>(value.bits());
    const auto high = static_cast<std::uint32_t>(value.bits() >> 32);
    if (width == 1) return check(api_.cuMemsetD8Async(start, static_cast<std::uint8_t>(low), bytes, stream));
    if (width == 2)
      return check(api_.cuMemsetD16Async(start, static_cast<std::uint16_t>(low), bytes / 2, stream));
    if (width == 4 || low == high) return check(api_.cuMemsetD32Async(start, low, bytes / 4, stream));
    // The driver has no wider fill: set one element, and double it.
    check(api_.cuMemsetD32Async(start, low, 1, stream));
    check(api_.cuMemsetD32Async(start + 4, high, 1, stream));
    for (std::size_t done = width; done < bytes; done *= 2)
      copy(start + done, start, std::min(done, bytes - done));
  }

  /// Launches the grid in pieces that the card allows. The driver copies the arguments at each launch.
  void dispatch(Command& command) const {
    const Module::Entry& entry = module_->entry(command.step.index);
    for (const auto& [first, count] : command.pieces) {
      command.first_group = first;
      api_.check(api_.cuLaunchKernel(entry.function, count[0], count[1], count[2], entry.threads, 1, 1,
                                     entry.dynamic_shared_bytes, context_.stream(), command.arguments.data(),
                                     nullptr),
                 "launch a kernel");
    }
  }

  std::shared_ptr<const Module> module_;
  const Context& context_;
  const Api& api_;
  std::vector<detail::Region> regions_;
  std::list<DeviceMemory> owned_;
  std::vector<Moved> moved_;
  std::vector<Event> events_;  ///< Made by the first timed run.

  // The commands point into these, and into themselves.
  Address status_ = 0;
  std::vector<Address> addresses_;  ///< By binding number.
  std::list<Command> commands_;
};

}  // namespace

std::unique_ptr<detail::Job> prepare_job(std::shared_ptr<const Module> module, const ir::Schedule& schedule,
                                         std::span<const detail::Region> buffers) {
  return std::make_unique<QueuedJob>(std::move(module), schedule, buffers);
}

}  // namespace kiln::cuda
