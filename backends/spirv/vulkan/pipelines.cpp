#include "backends/spirv/vulkan/pipelines.h"

#include <fmt/core.h>

#include "backends/spirv/excerpt.h"
#include "backends/spirv/float_extensions.h"
#include "ir/support/parallel.h"

namespace kiln::vulkan {

namespace {

constexpr std::string_view compiling = "compile the program";

/// The driver's own form of compiled code. It starts with the driver's identity, even when it is empty.
class PipelineCache {
 public:
  PipelineCache(const Context& context, std::string_view data) : context_(context) {
    const VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0,
                                            data.size(), data.data()};
    handle_ = context.create(context.api().vkCreatePipelineCache, info, context.api().vkDestroyPipelineCache,
                             cleanup_, compiling);
  }

  VkPipelineCache handle() const { return handle_; }
  std::string data() const {
    const auto get = context_.api().vkGetPipelineCacheData;
    std::size_t size = 0;
    check(get(context_.device(), handle_, &size, nullptr), compiling);
    std::string bytes(size, '\0');
    check(get(context_.device(), handle_, &size, bytes.data()), compiling);
    return bytes.substr(0, size);
  }

 private:
  const Context& context_;
  VkPipelineCache handle_ = VK_NULL_HANDLE;
  Cleanup cleanup_;
};

}  // namespace

Pipelines::Pipelines(ContextRef context, spirv::Shader shader, VkPipelineCreateFlags flags,
                     const cache::Cache& cache)
    : context_(std::move(context)), shader_(std::move(shader)) {
  check_features();
  for (std::size_t kernel = 0; kernel < plan().kernels.size(); ++kernel) check_limits(kernel);

  const Api& api = context_->api();
  const std::map<std::string, spirv::Excerpt> excerpts = spirv::excerpts_of(shader_.words);
  Cleanup temporary;
  std::vector<VkShaderModule> modules;
  std::vector<std::string> keys;
  const std::string driver =
      cache ? context_->capabilities().description + PipelineCache(*context_, "").data() : "";
  for (const ir::KernelPlan& kernel : plan().kernels) {
    const std::vector<std::uint32_t> words = spirv::use_float_extensions(
        spirv::copy_excerpt(shader_.words, excerpts.at(kernel.entry)), context_->capabilities().profile);
    const VkShaderModuleCreateInfo info = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                           words.size() * sizeof(std::uint32_t), words.data()};
    modules.push_back(
        context_->create(api.vkCreateShaderModule, info, api.vkDestroyShaderModule, temporary, compiling));
    if (cache) keys.push_back(cache.key({"pipeline", driver, cache::bytes_of(words)}));
  }
  for (std::size_t kernel = 0; kernel < plan().kernels.size(); ++kernel)
    pipelines_.push_back(lay_out(kernel));
  cleanup_.add([this] {
    for (const Pipeline& each : pipelines_)
      context_->api().vkDestroyPipeline(context_->device(), each.handle, nullptr);
  });
  ir::in_parallel(pipelines_.size(), 0, [&](std::size_t kernel) {
    ir::with_stack_for(ir::count_statements(plan().module().kernels[kernel].body), [&] {
      if (!cache) return compile(kernel, modules[kernel], flags, VK_NULL_HANDLE);
      const std::optional<std::string> found = cache.find(keys[kernel]);
      const PipelineCache own(*context_, found.value_or(""));
      compile(kernel, modules[kernel], flags, own.handle());
      if (!found) cache.store(keys[kernel], own.data());
    });
  });
}

std::vector<std::uint32_t> Pipelines::bindings_of(std::size_t kernel) const {
  std::vector<std::uint32_t> bindings = plan().kernels[kernel].buffers;
  if (interface(kernel).uses_status) bindings.push_back(spirv::status_binding(plan()));
  if (interface(kernel).spills_uniforms) bindings.push_back(spirv::uniforms_binding(plan()));
  return bindings;
}

void Pipelines::check_features() const {
  for (const spirv::Feature feature : shader_.interface.features) {
    if (context_->capabilities().features.contains(feature)) continue;
    throw Error(
        ErrorCode::unsupported,
        fmt::format("the program needs the feature {}, which this Vulkan device lacks", name_of(feature)),
        "do without the types that need it, or use another device or back end.");
  }
}

void Pipelines::check_limits(std::size_t kernel) const {
  const Capabilities& device = context_->capabilities();
  const ir::Kernel& source = plan().module().kernels[kernel];
  const auto limit = [&](std::uint64_t needed, std::uint64_t allowed, std::string_view what,
                         std::string_view advice) {
    if (needed <= allowed) return;
    throw Error(ErrorCode::unsupported,
                fmt::format("kernel `{}` needs {} {}, and this Vulkan device allows {}", source.name, needed,
                            what, allowed),
                fmt::format("{}, or use another device or back end.", advice),
                plan().module().locate(source.where));
  };
  limit(source.invocations(), device.max_invocations, "invocations in a workgroup",
        "make the workgroup smaller");
  for (std::size_t axis = 0; axis < 3; ++axis) {
    limit(source.workgroup[axis], device.max_workgroup[axis],
          fmt::format("invocations along {} in a workgroup", "xyz"[axis]), "reshape the workgroup");
  }
  limit(interface(kernel).shared_bytes, device.max_shared_bytes, "bytes of shared memory",
        "make its shared arrays smaller");
  limit(bindings_of(kernel).size(), device.max_bindings, "storage buffers, with kiln's own",
        "split the kernel or merge buffers");
  limit(static_cast<std::uint64_t>(interface(kernel).nesting), static_cast<std::uint64_t>(device.max_nesting),
        "levels of nested branches and loops", "flatten its control flow");
}

Pipeline Pipelines::lay_out(std::size_t kernel) {
  const Api& api = context_->api();
  Pipeline pipeline = {bindings_of(kernel)};
  std::vector<VkDescriptorSetLayoutBinding> slots;
  slots.reserve(pipeline.bindings.size());
  for (const std::uint32_t binding : pipeline.bindings) {
    slots.push_back({binding, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr});
  }
  const VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr,
                                               0, static_cast<std::uint32_t>(slots.size()), slots.data()};
  pipeline.set_layout = context_->create(api.vkCreateDescriptorSetLayout, set,
                                         api.vkDestroyDescriptorSetLayout, cleanup_, compiling);

  const VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, interface(kernel).push_bytes};
  const VkPipelineLayoutCreateInfo layout = {
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &pipeline.set_layout, 1, &pushed};
  pipeline.layout =
      context_->create(api.vkCreatePipelineLayout, layout, api.vkDestroyPipelineLayout, cleanup_, compiling);
  return pipeline;
}

void Pipelines::compile(std::size_t kernel, VkShaderModule module, VkPipelineCreateFlags flags,
                        VkPipelineCache cache) {
  const Api& api = context_->api();
  Pipeline& pipeline = pipelines_[kernel];
  auto info = zeroed<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
  info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
  info.stage.module = module;
  if (interface(kernel).needs_full_subgroups)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  info.stage.pName = plan().kernels[kernel].entry.c_str();
  info.flags = flags;
  info.layout = pipeline.layout;
  check(api.vkCreateComputePipelines(context_->device(), cache, 1, &info, nullptr, &pipeline.handle),
        compiling);
}

}  // namespace kiln::vulkan
