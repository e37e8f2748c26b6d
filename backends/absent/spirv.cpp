#include <kiln/vulkan.h>

#include "backends/absent/absent.h"
#include "backends/backends.h"

namespace kiln {

namespace {
[[noreturn]] void absent() { switched_off("vulkan", "KILN_BACKEND_VULKAN"); }
}  // namespace

std::vector<std::uint32_t> to_spirv(const Program&, const CompileOptions&) { absent(); }
VulkanFeatures vulkan_features(VkInstance, VkPhysicalDevice) { absent(); }
Device adopt(const VulkanQueue&) { absent(); }
// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps them.
Tensor borrow(const Device&, const VulkanBuffer&, DType, Shape, Shape) { absent(); }
void record(const Launch&, VkCommandBuffer) { absent(); }
void note_submitted(const Launch&) { absent(); }

namespace spirv {
std::vector<std::string> list_devices() { absent(); }
std::shared_ptr<detail::Driver> open_driver(std::size_t) { absent(); }
std::string to_mlir(const Program&, const CompileOptions&) { absent(); }
std::string to_asm(const Program&, const CompileOptions&) { absent(); }
std::string to_glsl(const Program&, const CompileOptions&) { absent(); }
std::string to_hlsl(const Program&, const CompileOptions&) { absent(); }
std::string to_msl(const Program&, const CompileOptions&) { absent(); }
std::string to_report(const Program&, const CompileOptions&) { absent(); }
exporting::Part to_export(const ir::Module&, const CompileOptions&) { absent(); }
}  // namespace spirv

}  // namespace kiln
