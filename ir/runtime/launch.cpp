// Launch: arguments, scratch memory and results that stay in place from run to run.

#include <algorithm>
#include <chrono>

#include <fmt/core.h>
#include <kiln/device.h>

#include "ir/runtime/executable.h"
#include "ir/runtime/fault_log.h"
#include "ir/runtime/layout.h"
#include "ir/runtime/profile.h"
#include "ir/runtime/staging.h"
#include "ir/support/access.h"

namespace kiln {

struct detail::LaunchState {
  explicit LaunchState(std::shared_ptr<const ExecutableState> owner)
      : executable(std::move(owner)),
        buffers_(executable->module().buffers()),
        binder_(executable->schedule.sizing),
        scheduler_(executable->schedule),
        regions_(buffers_.size()),
        allocated_(buffers_.size()) {
    for (const ir::Decl& decl : executable->module().decls) {
      if (decl.kind == ir::DeclKind::buffer) is_precomputed_.push_back(decl.is_precomputed);
    }
  }

  /// Null keeps the scratch memory. Nothing that lasts is changed until the job has taken the new buffers.
  void bind(const Arguments& changes, const Tensor* scratch) {
    for (const auto& [name, value] : changes) {
      if (const Tensor* tensor = std::get_if<Tensor>(&value))
        ir::expect_on(*executable->driver, name, *tensor);
    }
    binder_.match(changes);
    release_results_in(changes);
    const ir::Schedule& schedule = scheduler_.evaluate(binder_.values());
    const bool is_given = scratch != nullptr || is_scratch_given_;
    Region block = scratch != nullptr ? scratch_in(*scratch) : scratch_;
    if (is_given) check_room(block, schedule.scratch_bytes);
    Precomputation::Shared results;
    try {
      for (std::size_t binding = 0; binding < buffers_.size(); ++binding) place(binding, schedule, block);
      if (is_given) check_apart(block, schedule.scratch_bytes);
      if (executable->once) results = place_precomputed();
      if (!job || !job->rebind(schedule, regions_))
        replace_job(executable->code->prepare(schedule, regions_));
    } catch (...) {
      std::ranges::fill(regions_, Region());
      throw;
    }
    precomputed = std::move(results);
    scratch_ = std::move(block);
    is_scratch_given_ = is_given;
    values = binder_.values();
    binder_.keep();
    keep_results();
  }

  std::shared_ptr<const ExecutableState> executable;
  std::vector<Scalar> values;  ///< Of the schedule's formulas.
  TensorMap outputs;
  Precomputation::Shared precomputed;
  std::unique_ptr<Job> job;
  std::optional<FaultLog::Entry> entry;

 private:
  Region scratch_in(const Tensor& tensor) const {
    constexpr std::size_t alignment = 16;
    ir::expect_on(*executable->driver, "scratch", tensor);
    ir::expect_writable(tensor, "the scratch memory");
    Region block = ir::region_of(tensor);
    if (tensor.is_contiguous() && (block.memory->place().second + block.offset) % alignment == 0)
      return block;
    throw Error(
        ErrorCode::invalid_argument,
        tensor.is_contiguous() ? "the scratch memory is misaligned" : "the scratch memory is not contiguous",
        fmt::format("give one block that starts at a multiple of {} bytes.", alignment));
  }

  /// A result that comes back as an argument, as in a recurrence, must not also be the next run's result.
  void release_results_in(const Arguments& changes) {
    for (std::shared_ptr<Memory>& memory : allocated_) {
      const auto holds = [&](const Argument& argument) {
        const Tensor* tensor = std::get_if<Tensor>(&argument.value);
        return tensor != nullptr && overlap({memory, 0, memory->size()}, ir::region_of(*tensor));
      };
      if (memory && std::ranges::any_of(changes, holds)) memory = nullptr;
    }
  }

  static void check_room(const Region& block, std::uint64_t needed) {
    if (block.bytes >= needed) return;
    throw Error(
        ErrorCode::invalid_argument,
        fmt::format("the launch needs {} bytes of scratch memory, and is given {}", needed, block.bytes),
        "give as much as `Executable::scratch_bytes` asks for these arguments.");
  }

  void check_apart(Region used, std::uint64_t bytes) const {
    used.bytes = bytes;
    for (std::size_t binding = 0; binding < buffers_.size(); ++binding) {
      if (buffers_[binding]->access == BufferAccess::scratch || is_precomputed_[binding] ||
          !overlap(used, regions_[binding]))
        continue;
      throw Error(
          ErrorCode::aliasing,
          fmt::format("the scratch memory is written, and shares memory with `{}`", buffers_[binding]->name),
          "give each its own memory.");
    }
  }

  /// It allocates the block of scratch memory if that is too small.
  void place(std::size_t binding, const ir::Schedule& schedule, Region& block) {
    if (is_precomputed_[binding]) return;
    const ir::Symbol& buffer = *buffers_[binding];
    Region& region = regions_[binding];
    if (const Tensor* given = binder_.given(binding)) {
      binder_.region(binding, region);
      if (ir::is_result(buffer) && region.memory->is_read_only())
        ir::expect_writable(*given, "the tensor for `" + buffer.name + "`");
      return;
    }
    region.bytes = schedule.buffer_bytes[binding];
    if (buffer.access == BufferAccess::scratch) {
      if (!block.memory || block.bytes < schedule.scratch_bytes)
        block = {executable->driver->allocate(schedule.scratch_bytes), 0, schedule.scratch_bytes};
      region.memory = block.memory;
      region.offset = block.offset + schedule.scratch_offsets[binding];
      return;
    }
    const std::shared_ptr<Memory>& old = allocated_[binding];
    region.memory =
        old && old->size() >= region.bytes ? old : ir::allocate_on(executable->driver.get(), region.bytes);
    region.offset = 0;
  }

  /// A constant buffer that is given again may have been rewritten where it lies.
  Precomputation::Shared place_precomputed() {
    Precomputation& once = *executable->once;
    const auto is_given = [&](const Precomputed::Buffer& source) {
      return binder_.is_changed(source.binding);
    };
    const bool is_named = precomputed && std::ranges::any_of(precomputed->sources, is_given);
    Precomputation::Shared results = precomputed;
    if (!results || is_named || !once.fits(*results, regions_, binder_.values())) {
      once.retain(nullptr);  // What `run` has kept may be from before the buffers were filled.
      results = once.get(regions_, regions_, binder_.values(), is_named);
    }
    for (const auto& [binding, region] : results->results) regions_[binding] = region;
    return results;
  }

  void replace_job(std::unique_ptr<Job> prepared) {
    entry.reset();  // The old job's fault goes to the log.
    job = std::move(prepared);
    entry.emplace(executable->driver->fault_log(), *job, executable->code->plan());
  }

  /// The tensors are changed in place, since a new one would allocate its shape.
  void keep_results() {
    std::size_t count = 0;
    for (std::size_t binding = 0; binding < buffers_.size(); ++binding) {
      const ir::Symbol& buffer = *buffers_[binding];
      if (!ir::is_result(buffer)) continue;
      const std::shared_ptr<Memory>& memory = regions_[binding].memory;
      memory->watch(executable->driver->fault_log());
      if (count == outputs.size()) outputs.set(buffer.name, ir::tensor_on(memory, 0, buffer.type, {0}));
      Tensor& output = Access::entries(outputs)[count++].second;
      if (const Tensor* given = binder_.given(binding)) {
        output = *given;
        allocated_[binding] = nullptr;
        continue;
      }
      Access::memory(output) = allocated_[binding] = memory;
      binder_.shape(binding, Access::shape(output));
      ir::dense_strides(output.shape(), Access::strides(output));
    }
  }

  std::vector<ir::SymbolRef> buffers_;
  std::vector<bool> is_precomputed_;
  ir::Binder binder_;
  ir::Scheduler scheduler_;
  std::vector<Region> regions_;
  std::vector<std::shared_ptr<Memory>> allocated_;  ///< For the results that are not given.
  Region scratch_;
  bool is_scratch_given_ = false;
};

namespace {

using detail::Access;

Launch make_launch(const std::shared_ptr<const detail::ExecutableState>& executable,
                   const Arguments& arguments, const Tensor* scratch) {
  auto state = std::make_shared<detail::LaunchState>(executable);
  state->bind(executable->with_fixed(arguments), scratch);
  return Access::make<Launch>(std::move(state));
}

}  // namespace

Launch Executable::bind(const Arguments& arguments) const { return make_launch(state_, arguments, nullptr); }

Launch Executable::bind(const Arguments& arguments, const Tensor& scratch) const {
  return make_launch(state_, arguments, &scratch);
}

void Launch::rebind(const Arguments& changes) const {
  state_->executable->check_fixed(changes);
  state_->bind(changes, nullptr);
}

void Launch::rebind(const Arguments& changes, const Tensor& scratch) const {
  state_->executable->check_fixed(changes);
  state_->bind(changes, &scratch);
}

void Launch::start() const {
  state_->job->start();
  state_->entry->note_started();
}

void Launch::wait() const { state_->entry->log().throw_first(); }

void Launch::cancel() const { state_->job->cancel(); }

double Launch::time_ms() const {
  using Clock = std::chrono::steady_clock;
  wait();
  const Clock::time_point begin = Clock::now();
  const std::optional<double> on_device = state_->job->start_timed();
  detail::finish(*state_->job, state_->executable->code->plan());
  return on_device.value_or(std::chrono::duration<double, std::milli>(Clock::now() - begin).count());
}

Profile Launch::profile(int runs) const {
  if (runs < 1)
    throw Error(ErrorCode::invalid_argument, fmt::format("a profile cannot be made of {} runs", runs),
                "give 1 or more.");
  wait();
  const detail::ExecutableState& executable = *state_->executable;
  const ir::Sizes sizes = executable.schedule.sizing.sizes_of(state_->values);
  const ir::Schedule schedule = executable.schedule.evaluate(sizes);
  std::vector<std::vector<double>> times(schedule.steps.size());
  for (int run = 0; run < runs; ++run) {
    const std::vector<double> ms = state_->job->time_steps();
    detail::finish(*state_->job, executable.code->plan());
    for (std::size_t step = 0; step < times.size(); ++step) times[step].push_back(ms[step]);
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each[each.size() / 2]);
  }
  return ir::make_profile(executable.skeleton, sizes, schedule, medians);
}

const TensorMap& Launch::outputs() const { return state_->outputs; }

std::size_t Launch::constant_bytes() const { return state_->precomputed ? state_->precomputed->bytes : 0; }

detail::Job& detail::job_of(const Launch& launch) { return *Access::state(launch)->job; }

void detail::note_started(const Launch& launch) { Access::state(launch)->entry->note_started(); }

}  // namespace kiln
