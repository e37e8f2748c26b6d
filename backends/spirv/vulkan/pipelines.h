#pragma once

#include <vector>

#include "backends/cache/cache.h"
#include "backends/spirv/shader.h"
#include "backends/spirv/vulkan/context.h"

namespace kiln::vulkan {

/// A kernel, as the driver has compiled it. Each has its own layout, so a program may have more buffers than
/// one kernel can bind.
struct Pipeline {
  std::vector<std::uint32_t> bindings;
  VkDescriptorSetLayout set_layout = VK_NULL_HANDLE;
  VkPipelineLayout layout = VK_NULL_HANDLE;
  VkPipeline handle = VK_NULL_HANDLE;
};

/// A compiled program.
class Pipelines {
 public:
  /// Throws `unsupported` if the program needs more than the device has.
  Pipelines(ContextRef context, spirv::Shader shader, VkPipelineCreateFlags flags = 0,
            const cache::Cache& cache = {});

  const ContextRef& context() const { return context_; }
  const ir::Plan& plan() const { return shader_.plan; }
  const spirv::KernelInterface& interface(std::size_t kernel) const {
    return shader_.interface.kernels[kernel];
  }
  const Pipeline& pipeline(std::size_t kernel) const { return pipelines_[kernel]; }

 private:
  std::vector<std::uint32_t> bindings_of(std::size_t kernel) const;
  void check_features() const;
  void check_limits(std::size_t kernel) const;
  Pipeline lay_out(std::size_t kernel);
  void compile(std::size_t kernel, VkShaderModule module, VkPipelineCreateFlags flags, VkPipelineCache cache);

  ContextRef context_;
  spirv::Shader shader_;
  std::vector<Pipeline> pipelines_;
  Cleanup cleanup_;
};

}  // namespace kiln::vulkan
