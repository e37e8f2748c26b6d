#include "backends/spirv/vulkan/driver.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/spirv/vulkan/job.h"
#include "backends/spirv/vulkan/memory.h"
#include "backends/spirv/vulkan/probe.h"

namespace kiln::vulkan {

namespace {

class VulkanCode final : public detail::Code {
 public:
  VulkanCode(const ContextRef& context, spirv::Shader shader, const cache::Cache& cache)
      : pipelines_(std::make_shared<const Pipelines>(context, std::move(shader), 0, cache)) {}

  const ir::Plan& plan() const override { return pipelines_->plan(); }
  std::unique_ptr<detail::Job> prepare(const ir::Schedule& schedule,
                                       std::span<const detail::Region> buffers) const override {
    return record_job(pipelines_, schedule, buffers);
  }

 private:
  std::shared_ptr<const Pipelines> pipelines_;
};

class VulkanDriver final : public detail::Driver {
 public:
  explicit VulkanDriver(ContextRef context)
      : context_(std::move(context)), target_(target_of(context_->capabilities())) {}

  const ContextRef& context() const { return context_; }

  std::string name() const override { return "vulkan"; }
  std::string description() const override { return context_->capabilities().description; }
  Target target() const override { return target_; }

  std::uint64_t max_buffer_bytes() const override {
    return std::min({context_->capabilities().max_binding_bytes,
                     context_->capabilities().max_allocation_bytes, spirv::max_elements});
  }

  Numerics numerics() const override {
    const std::scoped_lock lock(numerics_mutex_);
    if (!numerics_) {
      const Device self = detail::make_device(std::const_pointer_cast<Driver>(shared_from_this()));
      numerics_ = probe_numerics(self, context_->capabilities());
    }
    return *numerics_;
  }

  std::shared_ptr<detail::Memory> allocate(std::size_t bytes) override {
    return vulkan::allocate(context_, shared_from_this(), bytes);
  }

  std::unique_ptr<detail::Code> compile(const ir::Module& module, const CompileOptions& options) override {
    return std::make_unique<VulkanCode>(
        context_, spirv::compile(module, options, target_, context_->capabilities().profile),
        cache::Cache(options));
  }

 private:
  ContextRef context_;
  Target target_;
  mutable std::mutex numerics_mutex_;
  mutable std::optional<Numerics> numerics_;
};

}  // namespace

Target target_of(const Capabilities& device) {
  const auto sign = [](bool has) { return has ? '+' : '-'; };
  // A workgroup may be laid out along x alone.
  const std::uint32_t invocations = std::min(device.max_invocations, device.max_workgroup[0]);
  const bool has_subgroups = device.features.contains(spirv::Feature::full_subgroups) &&
                             device.subgroup_size >= 4 && device.subgroup_size <= 128;
  return Target::named(fmt::format(
      "vulkan,subgroup={},invocations={},shared={},cores={},{}int64,{}shuffles,+wide_accesses,{}matrix_units,"
      "{}integer_dot",
      std::clamp(device.subgroup_size, 1U, 128U), std::clamp(invocations, 128U, 1024U),
      std::clamp(device.max_shared_bytes, 16U << 10, 1U << 20),
      device.cores > 0 ? static_cast<int>(device.cores) : Target::vulkan().cores(),
      sign(device.features.contains(spirv::Feature::int64)), sign(has_subgroups && device.has_shuffles),
      sign(has_subgroups && !device.profile.matrices.empty()),
      sign(device.features.contains(spirv::Feature::integer_dot))));
}

std::shared_ptr<detail::Driver> open_driver(const std::function<void(Capabilities&)>& restrict,
                                            std::size_t index) {
  return make_driver(std::make_shared<Context>(index, restrict));
}

std::shared_ptr<detail::Driver> make_driver(ContextRef context) {
  return std::make_shared<VulkanDriver>(std::move(context));
}

ContextRef context_of(const detail::Driver& driver) {
  const auto* own = dynamic_cast<const VulkanDriver*>(&driver);
  return own != nullptr ? own->context() : nullptr;
}

}  // namespace kiln::vulkan

std::shared_ptr<kiln::detail::Driver> kiln::spirv::open_driver(std::size_t index) {
  return vulkan::open_driver({}, index);
}

std::vector<std::string> kiln::spirv::list_devices() {
  std::vector<std::string> descriptions;
  for (const vulkan::Physical& device : vulkan::usable_devices(*vulkan::Instance::shared()))
    descriptions.push_back(device.capabilities.description);
  return descriptions;
}
