#include "backends/ptx/cuda/driver.h"

#include "backends/backends.h"
#include "backends/ptx/cuda/job.h"
#include "backends/ptx/cuda/memory.h"
#include "backends/ptx/launch.h"

namespace kiln::cuda {

namespace {

class CudaCode final : public detail::Code {
 public:
  explicit CudaCode(std::shared_ptr<const Module> module) : module_(std::move(module)) {}

  const ir::Plan& plan() const override { return module_->plan(); }
  std::unique_ptr<detail::Job> prepare(const ir::Schedule& schedule,
                                       std::span<const detail::Region> buffers) const override {
    return prepare_job(module_, schedule, buffers);
  }

 private:
  std::shared_ptr<const Module> module_;
};

class CudaDriver final : public detail::Driver {
 public:
  CudaDriver(ContextRef context, Compiler compiler)
      : context_(std::move(context)), compiler_(std::move(compiler)) {}

  std::string name() const override { return "cuda"; }
  std::string description() const override { return context_->card().description; }
  Target target() const override { return Target::cuda(); }

  std::shared_ptr<detail::Memory> allocate(std::size_t bytes) override {
    return std::make_shared<DeviceMemory>(context_, shared_from_this(), bytes);
  }

  std::unique_ptr<detail::Code> compile(const ir::Module& module, const CompileOptions& options) override {
    const ptx::Architecture& architecture = context_->card().architecture(options.arch);
    ir::Plan plan = ptx::plan_for(module, options);
    const std::string text = compiler_(plan, architecture);
    return std::make_unique<CudaCode>(
        std::make_shared<const Module>(context_, std::move(plan), architecture, text));
  }

 private:
  ContextRef context_;
  Compiler compiler_;
};

}  // namespace

std::shared_ptr<detail::Driver> open_driver(std::size_t index, Compiler compiler) {
  return std::make_shared<CudaDriver>(std::make_shared<const Context>(index), std::move(compiler));
}

}  // namespace kiln::cuda

std::vector<std::string> kiln::ptx::list_devices() {
  std::vector<std::string> descriptions;
  for (const cuda::Card& card : cuda::usable_cards({})) descriptions.push_back(card.description);
  return descriptions;
}
