#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/cpu/codegen.h"
#include "backends/cpu/job.h"
#include "backends/cpu/threads.h"

namespace kiln::cpu {

namespace {

using Pool = std::shared_ptr<const Workers>;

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

  std::shared_ptr<detail::Memory> borrow(const ExternalMemory& memory) override {
    return borrow_host(memory, shared_from_this());
  }

  std::unique_ptr<detail::Code> compile(const ir::Module& module, const CompileOptions& options) override {
    check_host_runs(options.arch);
    CompileOptions chosen = options;
    if (chosen.arch.empty()) chosen.arch = processor_;
    return load(cpu::compile(module, chosen, {pool_->size(), pool_->borrowed()}), pool_);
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
  return std::make_shared<CpuDriver>(options.cpu,
                                     std::make_shared<const Workers>(options.threads, options.thread_pool));
}

}  // namespace kiln::cpu
