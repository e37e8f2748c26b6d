#include "backends/ptx/cuda/job.h"

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <utility>

#include "backends/ptx/cuda/graph.h"
#include "backends/ptx/cuda/memory.h"
#include "ir/launch/grid.h"

namespace kiln::cuda {

namespace {

using Grid = std::array<std::uint32_t, 3>;

constexpr std::string_view timing = "time the run";
/// Launching a graph costs about as much as launching a few kernels.
constexpr std::size_t min_graph_steps = 8;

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

/// The driver has no fill with a pattern of more than four bytes.
bool is_wide_fill(const ir::Step& step) {
  return step.kind == ir::Step::Kind::fill && size_of(step.fill.type()) == 8 &&
         step.fill.bits() >> 32 != (step.fill.bits() & UINT32_MAX);
}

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
    lay_out(schedule);
  }

  ~QueuedJob() override {
    context_.release([this] {
      graph_.reset();
      for (Event event : events_) {
        if (event != nullptr) api_.cuEventDestroy_v2(event);
      }
    });
  }

  void start() override {
    const Context::Current current(context_);
    const std::scoped_lock lock(context_.queue_mutex());
    // The caller's own graph takes the steps one by one.
    if (context_.is_captured()) return queue([&] { queue_steps(); });
    count_run();
    queue_run();
  }

  std::optional<double> start_timed() override {
    return time(1, [&] {
      count_run();
      mark(0);
      queue_run();
      mark(1);
    })[0];
  }

  std::vector<double> time_steps() override {
    return time(commands_.size(), [&] { queue([&] { queue_steps(true); }); });
  }

  /// The driver has copied the arguments of the runs that are queued.
  bool rebind(const ir::Schedule& schedule, std::span<const detail::Region> buffers) override {
    if (!moved_.empty() ||
        !std::ranges::all_of(schedule.steps, [&](const ir::Step& step) { return is_one_piece(step); }))
      return false;
    bool drops_memory = false;
    for (std::size_t binding = 0; binding < buffers.size(); ++binding) {
      const detail::Region& region = buffers[binding];
      if (region.bytes > 0 && address_of(region) % module_->alignment(binding) != 0) return false;
      drops_memory |= region.memory != regions_[binding].memory;
    }
    const Context::Current current(context_);
    {
      const std::scoped_lock lock(context_.queue_mutex());
      // Its owner may free borrowed memory as soon as we let go of it.
      if (drops_memory && may_be_running_) context_.finish();
      may_be_running_ &= !drops_memory;
    }
    graph_.reset();
    has_run_ = false;
    std::ranges::copy(buffers, regions_.begin());
    for (std::size_t binding = 0; binding < regions_.size(); ++binding) addresses_[binding] = place(binding);
    lay_out(schedule);
    return true;
  }

  std::uint32_t wait() override {
    constexpr std::string_view reading = "finish its work";
    const Context::Current current(context_);
    const std::scoped_lock lock(context_.queue_mutex());
    context_.forbid_capture("wait");
    std::uint32_t status = 0;
    if (status_ != 0)
      api_.check(api_.cuMemcpyDtoHAsync_v2(&status, status_, sizeof status, context_.stream()), reading);
    context_.finish();
    may_be_running_ = false;
    if (status != 0) api_.check(api_.cuMemsetD32Async(status_, 0, 1, context_.stream()), reading);
    return status;
  }

 private:
  const ir::Plan& plan() const { return module_->plan(); }

  /// `work` marks the start of each of so many stretches, and the end of the last. Gives their milliseconds.
  std::vector<double> time(std::size_t stretches, const std::function<void()>& work) {
    const Context::Current current(context_);
    const std::scoped_lock lock(context_.queue_mutex());
    context_.forbid_capture("time a run");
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

  bool is_one_piece(const ir::Step& step) const {
    return std::ranges::equal(step.groups, context_.card().max_grid, std::less_equal{});
  }

  /// It reuses the memory of the commands that it replaces.
  void lay_out(const ir::Schedule& schedule) {
    commands_.resize(schedule.steps.size());
    for (std::size_t i = 0; i < commands_.size(); ++i) {
      commands_[i].step = schedule.steps[i];
      if (schedule.steps[i].kind == ir::Step::Kind::dispatch) lay_out(commands_[i]);
    }
  }

  void lay_out(Command& command) {
    ir::Step& step = command.step;
    if (is_one_piece(step)) {
      command.pieces.assign(1, {.count = step.groups});
    } else {
      command.pieces = ir::cut_grid(step.groups, context_.card().max_grid);
    }
    const ir::KernelPlan& kernel = plan().kernels[step.index];
    std::vector<void*>& arguments = command.arguments;
    arguments.clear();
    for (const std::uint32_t binding : step.buffers) arguments.push_back(&addresses_[binding]);
    arguments.push_back(&status_);
    for (const ir::UniformSlot& slot : kernel.uniforms) arguments.push_back(&step.uniforms[slot.offset]);
    for (std::uint32_t& count : step.groups) arguments.push_back(&count);
    for (std::uint32_t& first : command.first_group) arguments.push_back(&first);
  }

  /// Making a graph takes longer than queuing its steps, so it waits until they are run again.
  void count_run() {
    may_be_running_ = true;
    if (!std::exchange(has_run_, true) || graph_ || commands_.size() < min_graph_steps ||
        std::ranges::any_of(commands_, is_wide_fill, &Command::step))
      return;
    Graph graph(context_);
    for (Command& command : commands_) for_each_node(command, [&](const auto& node) { graph.add(node); });
    graph.instantiate();
    graph_.emplace(std::move(graph));
  }

  void queue_run() {
    queue([&] { graph_ ? graph_->launch() : queue_steps(); });
  }

  template <class Steps>
  void queue(Steps steps) {
    for (const Moved& buffer : moved_) copy(buffer.stand_in, buffer.home, buffer.bytes);
    steps();
    for (const Moved& buffer : moved_) {
      if (buffer.is_written) copy(buffer.home, buffer.stand_in, buffer.bytes);
    }
  }

  void queue_steps(bool marks_steps = false) {
    std::size_t marks = 0;
    for (Command& command : commands_) {
      if (marks_steps) mark(marks++);
      if (is_wide_fill(command.step)) {
        fill_wide(command.step);
      } else {
        for_each_node(command, [this](const auto& node) { this->issue(node); });
      }
    }
    if (marks_steps) mark(marks);
  }

  /// A grid is launched in pieces that the card allows. `take` must copy the arguments.
  template <class Take>
  void for_each_node(Command& command, Take take) const {
    const ir::Step& step = command.step;
    if (step.kind == ir::Step::Kind::fill) {
      const auto width = static_cast<unsigned>(std::min<std::size_t>(size_of(step.fill.type()), 4));
      const auto value = static_cast<unsigned>(step.fill.bits()) & UINT32_MAX >> (32 - 8 * width);
      const std::size_t bytes = regions_[step.index].bytes;
      return take(FillNode{addresses_[step.index], 0, value, width, bytes / width});
    }
    const Module::Entry& entry = module_->entry(step.index);
    for (const auto& [first, count] : command.pieces) {
      command.first_group = first;
      take(KernelNode{entry.function,
                      count,
                      {entry.threads, 1, 1},
                      entry.dynamic_shared_bytes,
                      command.arguments.data()});
    }
  }

  void issue(const KernelNode& node) const {
    api_.check(api_.cuLaunchKernel(node.function, node.grid[0], node.grid[1], node.grid[2], node.block[0], 1,
                                   1, node.dynamic_shared_bytes, context_.stream(), node.arguments, nullptr),
               "launch a kernel");
  }

  void issue(const FillNode& node) const {
    const auto with = [&]<class T>(Result (*fill)(Address, T, std::size_t, Stream)) {
      api_.check(fill(node.start, static_cast<T>(node.value), node.elements, context_.stream()),
                 "fill a buffer");
    };
    if (node.element_bytes == 1) return with(api_.cuMemsetD8Async);
    if (node.element_bytes == 2) return with(api_.cuMemsetD16Async);
    with(api_.cuMemsetD32Async);
  }

  /// Sets one element, and doubles it.
  void fill_wide(const ir::Step& step) const {
    const Address start = addresses_[step.index];
    const std::size_t bytes = regions_[step.index].bytes;
    issue(FillNode{start, 0, static_cast<unsigned>(step.fill.bits()), 4, 1});
    issue(FillNode{start + 4, 0, static_cast<unsigned>(step.fill.bits() >> 32), 4, 1});
    for (std::size_t done = 8; done < bytes; done *= 2)
      copy(start + done, start, std::min(done, bytes - done));
  }

  void copy(Address to, Address from, std::size_t bytes) const {
    api_.check(api_.cuMemcpyDtoDAsync_v2(to, from, bytes, context_.stream()), "copy a buffer");
  }

  std::shared_ptr<const Module> module_;
  const Context& context_;
  const Api& api_;
  std::vector<detail::Region> regions_;
  std::list<DeviceMemory> owned_;
  std::vector<Moved> moved_;
  std::vector<Event> events_;  ///< Made by the first timed run.
  std::optional<Graph> graph_;
  bool has_run_ = false;  ///< Since it was bound.
  bool may_be_running_ = false;

  // The commands point into these, and into themselves.
  Address status_ = 0;
  std::vector<Address> addresses_;  ///< By binding number.
  std::vector<Command> commands_;
};

}  // namespace

std::unique_ptr<detail::Job> prepare_job(std::shared_ptr<const Module> module, const ir::Schedule& schedule,
                                         std::span<const detail::Region> buffers) {
  return std::make_unique<QueuedJob>(std::move(module), schedule, buffers);
}

bool is_cuda_job(const detail::Job& job) { return dynamic_cast<const QueuedJob*>(&job) != nullptr; }

}  // namespace kiln::cuda
