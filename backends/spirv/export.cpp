// Vulkan's part of an export.

#include "backends/backends.h"
#include "backends/export/abi.h"
#include "backends/pipelines.h"
#include "backends/spirv/excerpt.h"
#include "backends/spirv/shader.h"
#include "backends/spirv/vulkan/physical.h"

namespace kiln::spirv {

namespace {

using exporting::ConstantsHeader;

static_assert(sizeof(LaunchHeader) == sizeof(ConstantsHeader) &&
              offsetof(LaunchHeader, first_group) == offsetof(ConstantsHeader, first_group) &&
              offsetof(LaunchHeader, num_groups) == offsetof(ConstantsHeader, groups));

constexpr const char* kernel_members = R"(
  const uint32_t* bindings;         // Where each of a step's `buffers` is bound.
  uint32_t status_binding;          // The status word's, or KILN_EXPORT_NO_BINDING.
  uint32_t uniforms_binding;        // That of uniforms which are too many to push, or KILN_EXPORT_NO_BINDING.
  uint32_t push_bytes;              // At most 128.
  uint32_t shared_bytes;            // To hold against maxComputeSharedMemorySize.
  uint32_t excerpt_count;
  const uint32_t* excerpt;          // That many pairs of a first word and a number of words, in the SPIR-V.
)";

constexpr const char* launching = R"(
// NAME.spv needs Vulkan 1.2, and each NAME_feature. Make each kernel a shader module of its own, by laying the
// stretches of its `excerpt` end to end: that is quicker to compile than the whole, and validation does not
// count the other kernels' shared memory against it.
//
// A kernel's bindings are storage buffers in set 0, and its push constants start at 0. To dispatch a step:
//
// 1. Bind buffer step.buffers[i] at kernel.bindings[i]. For one of no bytes, bind any other.
// 2. Bind the status word, if the kernel has a binding for it.
// 3. Push the first kernel.push_bytes of its constants. If the kernel has a `uniforms_binding`, bind a buffer
//    there that holds the rest.
// 4. Dispatch step.groups. Launch a grid that is past maxComputeWorkGroupCount in pieces, each with the id
//    of its first workgroup in the first three push constants.
//
// Put a memory barrier between any two steps.
)";

}  // namespace

exporting::Part to_export(const ir::Module& module, const CompileOptions& options) {
  // The steps below are all that a host does, so the code may ask nothing of its pipelines.
  const Target asked = target_in(options.arch, Target::vulkan());
  Shader shader = compile(module, options, Target::named(asked.to_string() + ",-shuffles,-matrix_units"), {});
  const std::string code(reinterpret_cast<const char*>(shader.words.data()),
                         shader.words.size() * sizeof(shader.words[0]));
  exporting::Part part{"vulkan", "spv", code, "", std::move(shader.plan), {}, kernel_members, launching};
  for (const Feature feature : shader.interface.features)
    part.features.emplace_back(vulkan::name_of(feature));
  const auto binding = [](const char* name, bool is_used, std::uint64_t number) {
    return is_used ? exporting::Fact{name, number} : exporting::Fact{name, exporting::NoBinding()};
  };
  const std::map<std::string, Excerpt> excerpts = excerpts_of(shader.words);
  for (std::size_t i = 0; i < part.plan.kernels.size(); ++i) {
    const KernelInterface& kernel = shader.interface.kernels[i];
    const Excerpt& excerpt = excerpts.at(part.plan.kernels[i].entry);
    part.kernels.push_back({part.plan.kernels[i].entry,
                            {{"bindings", part.plan.kernels[i].buffers},
                             binding("status_binding", kernel.uses_status, status_binding(part.plan)),
                             binding("uniforms_binding", kernel.spills_uniforms, uniforms_binding(part.plan)),
                             {"push_bytes", std::uint64_t{kernel.push_bytes}},
                             {"shared_bytes", kernel.shared_bytes},
                             {"excerpt_count", std::uint64_t{excerpt.size() / 2}},
                             {"excerpt", excerpt}}});
    for (const std::uint32_t buffer : part.plan.kernels[i].buffers)
      part.kernels.back().max_bytes.push_back(kernel.read_as_bytes.contains(buffer) ? max_elements
                                                                                    : ~std::uint64_t{0});
  }
  return part;
}

}  // namespace kiln::spirv
