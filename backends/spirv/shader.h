#pragma once

// A program as SPIR-V, and how whoever launches it must bind it.

#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include <kiln/compile_options.h>
#include <kiln/target.h>

#include "backends/source_lines.h"
#include "ir/launch/plan.h"
#include "passes/legalize/driver_workarounds.h"
#include "passes/passes.h"

namespace kiln::spirv {

/// What a module may ask of its device beyond the core of Vulkan.
enum class Feature : std::uint8_t {
  int8,
  int16,
  int64,
  float64,
  storage8,
  storage16,
  buffer_float_add,
  shared_float_add,
  buffer_atomics64,
  shared_atomics64,
  specials32,  ///< Signed zeros, infinities and NaNs in f32.
  specials64,
  float_controls2,
  fma32,
  fma64,
  full_subgroups,
  float16,
  memory_model,
  device_scope,
  cooperative_matrix,
  integer_dot,
};

/// The execution modes that a device offers for one width of float. Each is the widths to declare it for,
/// since a device may only set it for several at once, and is empty if it is not offered.
struct FloatModes {
  std::set<int> preserve_subnormals = {};
  std::set<int> round_to_even = {};
};

/// What the code is written for. The default suits a device that is not known yet.
struct Profile {
  std::uint32_t push_bytes = 128;
  /// Without these, and always for f64, a float `atomic_add` is a compare-exchange loop.
  bool buffer_float_add = false;
  bool shared_float_add = false;
  FloatModes f32 = {};
  FloatModes f64 = {};
  /// VK_KHR_shader_float_controls2, under which GLSL's functions keep signed zeros, infinities and NaNs too.
  bool float_controls2 = false;
  /// The widths that have VK_KHR_shader_fma's instruction, which is fused and keeps subnormals.
  std::set<int> exact_fma = {};
  /// A device with Vulkan's memory model, but not its device scope, takes atomics in that model alone.
  bool needs_vulkan_model = false;
  std::vector<passes::MatrixShape> matrices = {};
  passes::DriverBugs bugs = {.folds_zeros = true};
};

/// The first push constants of every kernel.
struct LaunchHeader {
  /// A grid may be dispatched in pieces: this is where the piece starts, and the size of the whole.
  std::array<std::uint32_t, 3> first_group = {};
  std::array<std::uint32_t, 3> num_groups = {};
  /// Always 0, which the driver's compiler cannot know.
  std::uint32_t zero = 0;
  std::uint32_t padding = 0;
};

/// The status of a run in which the driver cut a loop short. It replaces any fault, which may stem from it.
inline constexpr std::uint32_t loop_cut_status = 0xffff'ffff;

// Everything is a storage buffer in descriptor set 0. The program's buffers keep their binding numbers.
inline std::uint32_t status_binding(const ir::Plan& plan) {
  return static_cast<std::uint32_t>(plan.buffers.size());
}
inline std::uint32_t uniforms_binding(const ir::Plan& plan) { return status_binding(plan) + 1; }

/// SPIR-V takes an index as signed. A binding is below 4 GiB, so only one of bytes can be too long.
inline constexpr std::uint64_t max_elements = std::uint64_t{1} << 31;

struct KernelInterface {
  bool uses_status = false;
  /// The uniform block is at `uniforms_binding`. Otherwise it follows the header in the push constants.
  bool spills_uniforms = false;
  /// Its pipeline must require full subgroups, and must not let their size vary. Its workgroup is then
  /// declared along x alone.
  bool needs_full_subgroups = false;
  std::uint32_t push_bytes = 0;
  std::uint64_t shared_bytes = 0;              ///< With the padding that a driver may put between its arrays.
  std::set<std::uint32_t> read_as_bytes = {};  ///< The bindings that it indexes by the byte.
  int nesting = 0;                             ///< The depth of its deepest branch or loop.
};

/// What a module's code needs from a launch.
struct ShaderInterface {
  std::vector<KernelInterface> kernels;
  std::set<Feature> features;
};

struct Shader {
  ir::Plan plan;
  ShaderInterface interface;
  std::vector<std::uint32_t> words;
  std::shared_ptr<const SourceLines> lines;  ///< Null without line information.
};

Shader compile(const ir::Module& module, const CompileOptions& options, const Target& target,
               const Profile& profile);
/// For a device that is not here: any, or the one that `options` describes.
Shader compile(const ir::Module& module, const CompileOptions& options, const Profile& profile = {});

}  // namespace kiln::spirv
