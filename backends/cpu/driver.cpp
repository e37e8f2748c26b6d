#include <algorithm>
#include <cstring>
#include <mutex>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/cpu/codegen.h"
#include "backends/cpu/exponential.h"
#include "backends/cpu/jit.h"
#include "backends/cpu/threads.h"

namespace kiln::cpu {

namespace {

using Pool = std::shared_ptr<const ThreadPool>;

constexpr std::uint64_t unbounded = std::numeric_limits<std::uint64_t>::max();

std::uint64_t saturating_product(std::uint64_t a, std::uint64_t b) {
  std::uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? unbounded : product;
}

/// Roughly how many statements one invocation runs; a loop of unknown length counts as long.
double cost_of(const ir::Block& block) {
  constexpr double unknown_trips = 1000;
  double cost = 0;
  for (const ir::Stmt& stmt : block) {
    double trips = stmt.is_loop() ? unknown_trips : 1;
    if (stmt.kind == ir::StmtKind::for_ &&
        std::ranges::all_of(stmt.exprs, [](const ir::Expr& e) { return e->op == ir::Op::constant; })) {
      const auto number = [&](std::size_t i) { return as_constant(stmt.exprs[i])->to_double(); };
      trips = std::max(0.0, number(1) - number(0)) / std::max(1.0, number(2));
    }
    cost += stmt.kind == ir::StmtKind::let && is_exponential(stmt.value()->op) ? exponential_operations : 1;
    for (const ir::Block& nested : stmt.blocks) cost += trips * cost_of(nested);
  }
  return cost;
}

struct CompiledKernel {
  Entry entry = nullptr;
  double cost = 0;  ///< Of one workgroup.
  KernelFacts facts;
};

/// The machine code of a program, which its jobs share.
struct Binary {
  explicit Binary(Translation translation)
      : object(translation.to_llvm()->to_object()), plan(std::move(translation.plan)) {
    for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
      const ir::Kernel& kernel = plan.module().kernels[i];
      kernels.push_back({reinterpret_cast<Entry>(object.address_of(plan.kernels[i].entry)),
                         cost_of(kernel.body) * kernel.invocations(), std::move(translation.kernels[i])});
    }
  }

  LoadedObject object;
  ir::Plan plan;
  std::vector<CompiledKernel> kernels;
};

/// The calling thread takes a share of the work, so a run is over when `start` returns.
class CpuJob final : public detail::Job {
 public:
  CpuJob(std::shared_ptr<const Binary> binary, const ir::Schedule& schedule,
         std::span<const detail::Region> regions, Pool pool)
      : binary_(std::move(binary)),
        steps_(schedule.steps),
        regions_(regions.begin(), regions.end()),
        pool_(std::move(pool)) {
    for (const detail::Region& region : regions_)
      buffers_.push_back(region.memory ? region.memory->host() + region.offset : nullptr);
    for (const CompiledKernel& kernel : binary_->kernels)
      workspace_bytes_ = std::max(workspace_bytes_, kernel.facts.workspace_bytes);
    for (const ir::KernelPlan& kernel : binary_->plan.kernels) {
      std::uint64_t bytes = 0;
      for (const std::uint32_t binding : kernel.buffers) bytes += regions_[binding].bytes;
      outgrows_cache_.push_back(bytes >= cache_bytes());
    }
    workspace_ = detail::allocate_host(workspace_bytes_ * static_cast<std::size_t>(pool_->size()), nullptr);
  }

  void start() override {
    const std::scoped_lock lock(mutex_);
    for (const ir::Step& step : steps_) {
      step_ = &step;
      if (step.kind == ir::Step::Kind::fill) {
        const std::uint64_t elements = regions_[step.index].bytes / size_of(step.fill.type());
        run(&CpuJob::fill, elements, static_cast<double>(elements));
      } else {
        const std::uint64_t groups =
            saturating_product(std::uint64_t{step.groups[0]} * step.groups[1], step.groups[2]);
        run(&CpuJob::dispatch, groups, static_cast<double>(groups) * binary_->kernels[step.index].cost);
      }
    }
  }

  std::uint32_t wait() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(status_, 0);
  }

 private:
  void run(decltype(Work::run) function, std::uint64_t count, double cost) {
    constexpr double worth_sharing =
        100'000;  // A few microseconds, which is what calling other threads costs.
    pool_->run({function, this, count}, cost < worth_sharing);
  }

  static void dispatch(const void* context, int thread, std::uint64_t first, std::uint64_t last) {
    const auto& job = *static_cast<const CpuJob*>(context);
    const ir::Step& step = *job.step_;
    std::byte* const workspace =
        job.workspace_->host() + job.workspace_bytes_ * static_cast<std::size_t>(thread);
    const Grid grid{step.groups, job.outgrows_cache_[step.index] ? 1U : 0U};
    job.binary_->kernels[step.index].entry(job.buffers_.data(), step.uniforms.data(), &grid, &job.status_,
                                           workspace, first, last);
    if (grid.streams != 0) fence_streams();
  }

  static void fill(const void* context, int /*thread*/, std::uint64_t first, std::uint64_t last) {
    const auto& job = *static_cast<const CpuJob*>(context);
    const ir::Step& step = *job.step_;
    const std::size_t size = size_of(step.fill.type());
    const std::uint64_t bits = step.fill.bits();
    std::byte* const start = job.buffers_[step.index] + first * size;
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

  std::shared_ptr<const Binary> binary_;
  std::vector<ir::Step> steps_;
  std::vector<detail::Region> regions_;
  std::vector<std::byte*> buffers_;
  std::vector<bool> outgrows_cache_;  ///< By kernel: its results would be evicted before they were used.
  Pool pool_;
  std::uint64_t workspace_bytes_ = 0;
  std::shared_ptr<detail::Memory> workspace_;
  std::mutex mutex_;
  const ir::Step* step_ = nullptr;
  mutable std::uint32_t status_ = 0;
};

class CpuCode final : public detail::Code {
 public:
  CpuCode(Translation translation, Pool pool)
      : binary_(std::make_shared<const Binary>(std::move(translation))), pool_(std::move(pool)) {}

  const ir::Plan& plan() const override { return binary_->plan; }

  std::unique_ptr<detail::Job> prepare(const ir::Schedule& schedule,
                                       std::span<const detail::Region> buffers) const override {
    for (const CompiledKernel& kernel : binary_->kernels) {
      for (const ir::SymbolRef& array : kernel.facts.unsized_arrays) {
        const std::uint64_t elements = buffers[plan().binding_of(*array)].bytes / size_of(array->type);
        if (elements <= most_addressed_elements) continue;
        throw Error(ErrorCode::unsupported,
                    fmt::format("`{}` has {} elements, and the CPU takes at most {} where the size is not "
                                "known when compiling",
                                array->root().name, elements, most_addressed_elements),
                    "fix the params that give its size when you compile.",
                    plan().module().locate(array->root().where));
      }
    }
    return std::make_unique<CpuJob>(binary_, schedule, buffers, pool_);
  }

 private:
  std::shared_ptr<const Binary> binary_;
  Pool pool_;
};

void check_host_runs(const std::string& processor) {
  if (processor.empty()) return;
  const std::string missing =
      codegen::Machine::host(processor).feature_missing_from(codegen::Machine::host());
  if (missing.empty()) return;
  throw Error(ErrorCode::unsupported,
              fmt::format("code for {} needs {}, which this processor lacks", processor, missing),
              "leave the processor's name out, to compile for this one.");
}

class CpuDriver final : public detail::Driver {
 public:
  CpuDriver(std::string processor, Pool pool)
      : processor_(std::move(processor)), target_(target_of(processor_)), pool_(std::move(pool)) {}

  std::string name() const override { return "cpu"; }

  std::string description() const override {
    return fmt::format("{}, {}-bit vectors, {} thread{}", codegen::Machine::host(processor_).processor(),
                       target().vector_lanes() * 32, pool_->size(), pool_->size() == 1 ? "" : "s");
  }

  Target target() const override { return target_; }

  std::shared_ptr<detail::Memory> allocate(std::size_t bytes) override {
    return allocate_host(bytes, shared_from_this());
  }

  std::unique_ptr<detail::Code> compile(const ir::Module& module, const CompileOptions& options) override {
    check_host_runs(options.arch);
    CompileOptions chosen = options;
    if (chosen.arch.empty()) chosen.arch = processor_;
    return std::make_unique<CpuCode>(Translation(module, chosen), pool_);
  }

 private:
  std::string processor_;  ///< Empty for the host's.
  Target target_;
  Pool pool_;
};

}  // namespace

std::shared_ptr<detail::Driver> open_driver(const DeviceOptions& options) {
  if (options.threads < 0) {
    throw Error(ErrorCode::invalid_argument, fmt::format("the CPU cannot run on {} threads", options.threads),
                "give a positive number, or 0 for every core.");
  }
  check_host_runs(options.cpu);
  return std::make_shared<CpuDriver>(options.cpu, std::make_shared<const ThreadPool>(options.threads));
}

}  // namespace kiln::cpu
