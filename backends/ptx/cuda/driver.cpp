// The CUDA device.

#include <algorithm>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/ptx/compile.h"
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
  explicit CudaDriver(ContextRef context) : context_(std::move(context)) {}

  std::string name() const override { return "cuda"; }
  std::string description() const override { return context_->card().description; }
  Target target() const override {
    const Card& card = context_->card();
    const ptx::Architecture& architecture = card.architecture("");
    return Target::named(fmt::format(
        "cuda,sm={},cores={},shared={},{}warpgroups", ptx::capability_of(architecture), card.multiprocessors,
        std::min(card.shared_bytes, architecture.shared_bytes), card.has_warpgroups() ? '+' : '-'));
  }

  std::shared_ptr<detail::Memory> allocate(std::size_t bytes) override {
    return std::make_shared<DeviceMemory>(context_, shared_from_this(), bytes);
  }

  std::shared_ptr<detail::Memory> borrow(const ExternalMemory& memory) override {
    return std::make_shared<DeviceMemory>(context_, shared_from_this(), memory);
  }

  std::optional<detail::CudaQueue> cuda_queue() const override {
    return detail::CudaQueue{context_->card().ordinal, context_->stream()};
  }

  void finish() const override {
    const Context::Current current(*context_);
    context_->finish();
  }

  std::unique_ptr<detail::Code> compile(const ir::Module& module, const CompileOptions& options) override {
    {
      const Context::Current current(*context_);
      context_->forbid_capture("compile");
    }
    const ptx::Architecture& architecture = context_->card().architecture(options.arch);
    CompileOptions fitted = options;
    if (fitted.arch.empty()) fitted.arch = target().to_string();
    if (!context_->card().has_warpgroups() && fitted.arch.starts_with("cuda,")) fitted.arch += ",-warpgroups";
    ir::Plan plan = ptx::plan_for(module, fitted);
    const std::string text =
        ptx::to_text(plan, architecture, lines_if(options.line_info, module, plan), cache::Cache(options));
    return std::make_unique<CudaCode>(
        std::make_shared<const Module>(context_, std::move(plan), architecture, text));
  }

 private:
  ContextRef context_;
};

}  // namespace

}  // namespace kiln::cuda

std::shared_ptr<kiln::detail::Driver> kiln::ptx::open_driver(std::size_t index,
                                                             const std::optional<CudaStream>& stream) {
  return std::make_shared<cuda::CudaDriver>(std::make_shared<const cuda::Context>(index, stream));
}

kiln::Device kiln::adopt(const CudaContext& context) {
  return detail::make_device(
      std::make_shared<cuda::CudaDriver>(std::make_shared<const cuda::Context>(context)));
}

void kiln::note_replayed(const Launch& launch) {
  if (!cuda::is_cuda_job(detail::job_of(launch)))
    throw Error(ErrorCode::invalid_argument, "this launch is not on a CUDA device",
                "give the launch that the CUDA graph captured.");
  detail::note_started(launch);
}

std::vector<std::string> kiln::ptx::list_devices() {
  std::vector<std::string> descriptions;
  for (const cuda::Card& card : cuda::usable_cards({})) descriptions.push_back(card.description);
  return descriptions;
}
