#include "backends/cpu/job.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <limits>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "backends/cpu/jit.h"
#include "backends/cpu/sequence.h"
#include "ir/core/work.h"

namespace kiln::cpu {

namespace {

using Pool = std::shared_ptr<const ThreadPool>;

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
  std::byte* buffer;
  Scalar value;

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
  CpuJob(std::shared_ptr<const Binary> binary, const ir::Schedule& schedule,
         std::span<const detail::Region> regions, const Pool& pool)
      : binary_(std::move(binary)),
        regions_(regions.begin(), regions.end()),
        workspaces_(detail::allocate_host(binary_->workspace_bytes * static_cast<std::size_t>(pool->size()),
                                          nullptr)),
        sequence_(pool, record(schedule)) {}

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

  std::vector<Work> record(const ir::Schedule& schedule) {
    std::vector<Work> steps;
    steps.reserve(schedule.steps.size());
    for (const ir::Step& step : schedule.steps)
      steps.push_back(step.kind == ir::Step::Kind::fill ? record_fill(step) : record_call(step));
    return steps;
  }

  Work record_fill(const ir::Step& step) {
    const std::uint64_t elements = regions_[step.index].bytes / size_of(step.fill.type());
    fills_.push_back({address(step.index), step.fill});
    return {Fill::run, &fills_.back(), elements, static_cast<double>(elements) * nanoseconds_per_statement};
  }

  Work record_call(const ir::Step& step) {
    const CompiledKernel& kernel = binary_->kernels[step.index];
    for (const ir::SymbolRef& array : kernel.facts.unsized_arrays) check_size(step, *array);
    std::vector<std::byte*> buffers;
    std::uint64_t bytes = 0;
    for (const std::uint32_t binding : step.buffers) {
      buffers.push_back(address(binding));
      bytes += regions_[binding].bytes;
    }
    // Past the size of the cache, its results would be evicted before they were used.
    const Grid grid{step.groups, bytes >= cache_bytes() ? 1U : 0U};
    calls_.push_back({kernel.entry, std::move(buffers), step.uniforms, grid, &status_, workspaces_->host(),
                      binary_->workspace_bytes});
    const std::uint64_t groups =
        saturating_product(std::uint64_t{step.groups[0]} * step.groups[1], step.groups[2]);
    return {Call::run, &calls_.back(), groups,
            static_cast<double>(groups) * kernel.cost * nanoseconds_per_statement};
  }

  void check_size(const ir::Step& step, const ir::Symbol& array) const {
    const ir::Plan& plan = binary_->plan;
    const std::uint32_t binding = step.buffers[plan.kernels[step.index].position_of(plan.binding_of(array))];
    const std::uint64_t elements = regions_[binding].bytes / size_of(array.type);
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
  std::deque<Fill> fills_;
  std::deque<Call> calls_;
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
    return std::make_unique<CpuJob>(binary_, schedule, buffers, pool_);
  }

 private:
  std::shared_ptr<const Binary> binary_;
  Pool pool_;
};

}  // namespace

std::unique_ptr<detail::Code> load(Objects objects, std::shared_ptr<const ThreadPool> pool) {
  return std::make_unique<CpuCode>(std::move(objects), std::move(pool));
}

}  // namespace kiln::cpu
