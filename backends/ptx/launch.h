#pragma once

// How an entry of the PTX module is launched. Its arguments are, in order:
//
// 1. The address of each of Dispatch::buffers, aligned as ir::buffer_alignments says.
// 2. The address of the status word.
// 3. Each of KernelPlan::uniforms, as the 4 or 8 bytes of its slot.
// 4. Three u32: the kernel's group counts, x, y and z.
// 5. Three u32: the id of the group that block (0, 0, 0) runs. With these, a grid that is too large for
//    CUDA is launched in pieces.
//
// A block has one dimension, in which a thread's index is its `local_index`: CUDA allows only 64 along z.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include <kiln/compile_options.h>

#include "backends/ptx/architecture.h"
#include "ir/launch/plan.h"

namespace kiln::ptx {

struct Launch {
  std::uint32_t threads = 0;  ///< In a block.
  std::uint64_t shared_bytes = 0;
  std::unordered_map<const ir::Symbol*, std::uint64_t> shared_offsets = {};
  bool uses_warpgroups = false;

  /// Whether the launch must ask for the shared memory, since an entry may declare only 48 KiB itself.
  /// Swizzled arrays are kept there too, where they can be aligned with no gaps.
  bool has_dynamic_shared() const { return uses_warpgroups || shared_bytes > 48 * std::uint64_t{1024}; }
};

/// Lets neighbouring elements be read with one instruction.
inline constexpr unsigned shared_alignment = 16;
/// The period of the widest swizzle.
inline constexpr unsigned swizzled_alignment = 1024;

/// Rounded up to the alignment: LLVM may read an array's last three elements with a load of four.
std::uint64_t shared_bytes_of(const ir::Symbol& array);

/// Lowers a program for CUDA.
ir::Plan plan_for(const ir::Module& module, const CompileOptions& options);

/// The one that the plan's PTX names. It is `chosen`, unless a kernel uses warpgroups.
Architecture architecture_of(const ir::Plan& plan, const Architecture& chosen);

/// Throws `unsupported` if the kernel needs more of anything than the architecture has.
Launch plan_launch(const ir::Plan& plan, std::size_t kernel_index, const Architecture& architecture);

}  // namespace kiln::ptx
