#include "backends/cpu/job.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "backends/cpu/jit.h"
#include "backends/cpu/sequence.h"
#include "ir/core/work.h"

namespace kiln::cpu {

namespace {

using Pool = std::shared_ptr<const Workers>;

constexpr double nanoseconds_per_statement = 0.05;  // For one lane.

std::uint64_t saturating_product(std::uint64_t a, std::uint64_t b) {
  std::uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::numeric_limits<std::uint64_t>::max() : product;
}

struct CompiledKernel {
  Entry entry = nullptr;
  double cost = 0;  ///< Of one workgroup.
  KernelFacts facts;
};

/// The machine code of a program, which its jobs share.
struct Binary {
  explicit Binary(Objects objects)
      : code(objects.files, objects.has_line_info), plan(std::move(objects.plan)) {
    for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
      const ir::Kernel& kernel = plan.module().kernels[i];
      workspace_bytes = std::max(workspace_bytes, objects.kernels[i].workspace_bytes);
      kernels.push_back({reinterpret_cast<Entry>(code.address_of(plan.kernels[i].entry)),
                         ir::estimate_work(kernel.body) * kernel.invocations(),
                         std::move(objects.kernels[i])});
    }
  }

  LoadedObjects code;
  ir::Plan plan;
  std::vector<CompiledKernel> kernels;
  std::uint64_t workspace_bytes = 0;  ///< For each thread.
};

struct Fill {
  std::byte* buffer = nullptr;
  Scalar value;
  Work work;

  static void run(const void* context, int /*thread*/, std::uint64_t first, std::uint64_t last) {
    const auto& fill = *static_cast<const Fill*>(context);
    const std::size_t size = size_of(fill.value.type());
    const std::uint64_t bits = fill.value.bits();
    std::byte* const start = fill.buffer + first * size;
    const std::size_t bytes = (last - first) * size;
    if (bits == 0) {
      std::memset(start, 0, bytes);
      return;
    }
    constexpr std::size_t longest_copy = 16 << 10;  // The source stays in the cache.
    std::memcpy(start, &bits, size);
    for (std::size_t done = size; done < bytes;) {
      const std::size_t length = std::min({done, bytes - done, longest_copy});
      std::memcpy(start + done, start, length);
      done += length;
    }
  }
};

/// The arguments of an Entry.
struct Call {
  Entry entry;
  std::vector<std::byte*> buffers;
  std::vector<std::byte> uniforms;
  Grid grid;
  std::uint32_t* status;
  std::byte* workspaces;
  std::uint64_t workspace_bytes;
  Work work = {};

  static void run(const void* context, int thread, std::uint64_t first, std::uint64_t last) {
    const auto& call = *static_cast<const Call*>(context);
    std::byte* const workspace = call.workspaces + call.workspace_bytes * static_cast<std::size_t>(thread);
    call.entry(call.buffers.data(), call.uniforms.data(), &call.grid, call.status, workspace, first, last);
    if (call.grid.streams != 0) fence_streams();
  }
};

/// The calling thread takes a share of the work, so a run is over when `start` returns.
class CpuJob final : public detail::Job {
 public:
  /// It has room for every step of the plan, and runs none until `rebind`.
  CpuJob(std::shared_ptr<const Binary> binary, const Pool& pool)
      : binary_(std::move(binary)),
        regions_(binary_->plan.buffers.size()),
        workspaces_(detail::allocate_host(binary_->workspace_bytes * static_cast<std::size_t>(pool->size()),
                                          nullptr)),
        fills_(binary_->plan.buffers.size()),
        sequence_(pool) {
    const ir::Plan& plan = binary_->plan;
    calls_.reserve(plan.dispatches.size());
    for (const ir::Dispatch& dispatch : plan.dispatches) {
      calls_.push_back({binary_->kernels[dispatch.kernel].entry,
                        std::vector<std::byte*>(dispatch.buffers.size()),
                        std::vector<std::byte>(plan.kernels[dispatch.kernel].uniform_bytes), Grid(), &status_,
                        workspaces_->host(), binary_->workspace_bytes});
    }
    steps_.reserve(plan.fills.size() + plan.dispatches.size());
  }

  bool rebind(const ir::Schedule& schedule, std::span<const detail::Region> regions) override {
    if (std::ranges::any_of(regions, [](const auto& each) { return each.bytes > max_addressed_elements; })) {
      for (const ir::Step& step : schedule.steps) {
        if (step.kind == ir::Step::Kind::fill) continue;
        for (const ir::SymbolRef& array : binary_->kernels[step.index].facts.unsized_arrays)
          check_size(step, *array, regions);
      }
    }
    const std::scoped_lock lock(mutex_);
    std::ranges::copy(regions, regions_.begin());
    steps_.clear();
    for (const ir::Step& step : schedule.steps)
      steps_.push_back(step.kind == ir::Step::Kind::fill ? &record_fill(step) : &record_call(step));
    sequence_.assign(steps_);
    return true;
  }

  void start() override { run(nullptr); }

  std::vector<double> time_steps() override {
    std::vector<double> ms;
    run(&ms);
    return ms;
  }

  void cancel() override { status() = cancelled_status; }

  std::uint32_t wait() override {
    const std::scoped_lock lock(mutex_);
    const bool was_cancelled = status().load(std::memory_order_relaxed) != 0;
    if (was_cancelled) status() = 0;
    if (first_fault_ != 0 || !was_cancelled) return std::exchange(first_fault_, 0);
    throw Error(ErrorCode::interrupted, "the launch was cancelled, and its outputs may be partly written",
                "start it again, with new values in what it updates in place.");
  }

 private:
  std::atomic_ref<std::uint32_t> status() { return std::atomic_ref(status_); }

  void run(std::vector<double>* ms) {
    const std::scoped_lock lock(mutex_);
    sequence_.run(ms);
    // A fault ends loops early, which it must not do in the next run.
    std::uint32_t fault = status().load(std::memory_order_relaxed);
    if (fault == 0 || fault == cancelled_status) return;
    if (first_fault_ == 0) first_fault_ = fault;
    status().compare_exchange_strong(fault, 0);
  }

  std::byte* address(std::uint32_t binding) const {
    const detail::Region& region = regions_[binding];
    return region.memory ? region.memory->host() + region.offset : nullptr;
  }

  Work& record_fill(const ir::Step& step) {
    const std::uint64_t elements = regions_[step.index].bytes / size_of(step.fill.type());
    Fill& fill = fills_[step.index];
    fill = {address(step.index),
            step.fill,
            {Fill::run, &fill, elements, static_cast<double>(elements) * nanoseconds_per_statement}};
    return fill.work;
  }

  Work& record_call(const ir::Step& step) {
    Call& call = calls_[step.dispatch];
    std::uint64_t bytes = 0;
    for (std::size_t i = 0; i < step.buffers.size(); ++i) {
      call.buffers[i] = address(step.buffers[i]);
      bytes += regions_[step.buffers[i]].bytes;
    }
    const bool is_same_work = call.grid.groups == step.groups && call.uniforms == step.uniforms;
    // Past the size of the cache, its results would be evicted before they were used.
    call.grid = {step.groups, bytes >= cache_bytes() ? 1U : 0U};
    if (is_same_work) return call.work;
    std::ranges::copy(step.uniforms, call.uniforms.begin());
    const std::uint64_t groups =
        saturating_product(std::uint64_t{step.groups[0]} * step.groups[1], step.groups[2]);
    // Too high a guess costs microseconds, and too low a one leaves a long step to one thread.
    const double measured =
        call.work.count > 0 ? call.work.nanoseconds / static_cast<double>(call.work.count) : 0;
    const double each = std::max(measured, binary_->kernels[step.index].cost * nanoseconds_per_statement);
    call.work = {Call::run, &call, groups, static_cast<double>(groups) * each};
    return call.work;
  }

  void check_size(const ir::Step& step, const ir::Symbol& array,
                  std::span<const detail::Region> regions) const {
    const ir::Plan& plan = binary_->plan;
    const std::uint32_t binding = step.buffers[plan.kernels[step.index].position_of(plan.binding_of(array))];
    const std::uint64_t elements = regions[binding].bytes / size_of(array.type);
    if (elements <= max_addressed_elements) return;
    const ir::Symbol& buffer = *plan.buffers[binding];
    throw Error(ErrorCode::unsupported,
                fmt::format("`{}` has {} elements, and the CPU takes at most {} where the size is not known "
                            "when compiling",
                            buffer.name, elements, max_addressed_elements),
                "fix the params that give its size when you compile.", plan.module().locate(buffer.where));
  }

  std::shared_ptr<const Binary> binary_;
  std::vector<detail::Region> regions_;
  std::shared_ptr<detail::Memory> workspaces_;
  std::uint32_t status_ = 0;
  std::uint32_t first_fault_ = 0;  ///< Since the last wait.
  std::vector<Fill> fills_;        ///< By binding number.
  std::vector<Call> calls_;        ///< By dispatch.
  std::vector<Work*> steps_;       ///< Those of the two that are in the schedule.
  std::mutex mutex_;
  Sequence sequence_;  ///< It points into the members above.
};

class CpuCode final : public detail::Code {
 public:
  CpuCode(Objects objects, Pool pool)
      : binary_(std::make_shared<const Binary>(std::move(objects))), pool_(std::move(pool)) {}

  const ir::Plan& plan() const override { return binary_->plan; }

  std::unique_ptr<detail::Job> prepare(const ir::Schedule& schedule,
                                       std::span<const detail::Region> buffers) const override {
    auto job = std::make_unique<CpuJob>(binary_, pool_);
    job->rebind(schedule, buffers);
    return job;
  }

 private:
  std::shared_ptr<const Binary> binary_;
  Pool pool_;
};

}  // namespace

std::unique_ptr<detail::Code> load(Objects objects, std::shared_ptr<const Workers> pool) {
  return std::make_unique<CpuCode>(std::move(objects), std::move(pool));
}

}  // namespace kiln::cpu
