#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <kiln/compile_options.h>

#include "backends/cache/cache.h"
#include "backends/cpu/facts.h"
#include "backends/mlir/llvm_builder.h"
#include "ir/eval/known_sizes.h"
#include "ir/launch/plan.h"
#include "ir/support/parallel.h"

namespace kiln::cpu {

/// The shape of one dispatch, as its kernel reads it.
struct Grid {
  std::array<std::uint32_t, 3> groups;
  /// Not 0 to store results past the caches, which spares reading them first. The caller must then fence.
  std::uint32_t streams;
};

/// Each kernel's entry point. It runs workgroups `first` up to `last`, numbered with x fastest; there is at
/// least one. `buffers` has the address of each of Dispatch::buffers. `workspace` is the calling thread's
/// own, aligned to 64 bytes.
using Entry = void (*)(std::byte* const* buffers, const std::byte* uniforms, const Grid* grid,
                       std::uint32_t* status, std::byte* workspace, std::uint64_t first, std::uint64_t last);

struct WrittenKernel {
  mlir::Operation* entry;
  KernelFacts facts;
};

/// Writes a kernel's Entry. With a `suffix` to its name, it is not exported.
WrittenKernel write_kernel(codegen::LlvmBuilder& builder, const codegen::Machine& machine,
                           const ir::Plan& plan, const ir::KnownSizes& sizes, std::size_t kernel,
                           const std::string& suffix = {});

/// As optimised LLVM IR.
std::unique_ptr<codegen::LlvmModule> optimized(const codegen::Unit& unit, const codegen::Machine& machine);

/// As an object file of that.
std::string object_of(const codegen::Unit& unit, const codegen::Machine& machine, const cache::Cache& cache);

/// A program, lowered and written in MLIR for one processor.
struct Translation {
  Translation(const ir::Module& module, const CompileOptions& options);

  /// As optimised LLVM IR, which lasts no longer than this.
  std::unique_ptr<codegen::LlvmModule> to_llvm() const;

  codegen::Machine machine;
  ir::Plan plan;
  codegen::Unit unit;
  std::vector<KernelFacts> kernels;
};

/// A program as machine code.
struct Objects {
  ir::Plan plan;
  std::vector<KernelFacts> kernels;
  std::vector<std::string> files;  ///< Object files, each with some of the kernels.
  bool has_line_info = false;
};

/// Gives each kernel the code that a Translation would, but on several threads.
Objects compile(const ir::Module& module, const CompileOptions& options, const ir::Threads& threads);

}  // namespace kiln::cpu
