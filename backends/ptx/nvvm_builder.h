#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "backends/mlir/llvm_builder.h"

namespace kiln::ptx {

inline constexpr unsigned global_space = 1;
inline constexpr unsigned shared_space = 3;

/// Adds what is particular to NVIDIA's processors, from MLIR's `nvvm` dialect.
class NvvmBuilder : public codegen::LlvmBuilder {
 public:
  explicit NvvmBuilder(codegen::Unit& unit);

  /// Defines an entry that must be launched with blocks of `threads` by 1 by 1.
  void entry(const std::string& name, std::uint32_t threads, const std::vector<Parameter>& parameters,
             const std::function<void(const std::vector<mlir::Value>&)>& body);

  /// The thread's index in its block, which has `threads`.
  mlir::Value thread_index(std::uint32_t threads);
  mlir::Value block_index(unsigned axis);
  void barrier();

  /// The `value` of another thread of the warp, within each run of `run` lanes: the one whose lane is
  /// `source` modulo the run, or with `flips`, the one whose lane differs in the bits of `source`. `members`
  /// has a bit for each thread of the warp.
  mlir::Value exchange(mlir::Value value, mlir::Value source, unsigned run, bool flips, mlir::Value members);
  /// An integer of 32 or 64 bits, of which LLVM knows nothing.
  mlir::Value opaque(mlir::Value value);
  /// A load that stays in one piece. With `is_unchanging`, nothing writes there while the kernel runs, and it
  /// goes through the read-only cache.
  mlir::Value load_whole(mlir::Type type, mlir::Value address, unsigned alignment, bool is_unchanging);

  /// `ldmatrix.x4`, and `mma.sync` over four, two and four registers (ir/core/tiles.h).
  std::vector<mlir::Value> matrix_load(mlir::Value address, bool transposed);
  std::vector<mlir::Value> matrix_step(std::vector<mlir::Value> operands, DType left, DType right);
  /// Of an f32. It flushes subnormal results.
  mlir::Value approximate_exp2(mlir::Value value);
  mlir::Value round_to_bf16(mlir::Value value);
  /// Two f32 values, as the halves of one word.
  mlir::Value round_pair(DType half, const std::vector<mlir::Value>& values);
  /// Starts a copy of 4, 8 or 16 bytes from global to shared memory. If there is a `condition` and it is
  /// false, it stores zeros.
  void copy_async(mlir::Value to, mlir::Value from, unsigned bytes, mlir::Value condition);
  void wait_for_copies();
  /// Lets warpgroups see this thread's stores to shared memory, once a barrier has passed.
  void fence_for_warpgroups();
  /// Of a pointer to shared memory, as an i32.
  mlir::Value shared_address(mlir::Value pointer);

  /// Declares shared memory, and returns its address.
  mlir::Value static_shared(const std::string& name, std::uint64_t bytes, unsigned alignment);
  /// The address of the shared memory that the launch asks for.
  mlir::Value dynamic_shared(unsigned alignment);

 private:
  /// Calls an intrinsic that has four results.
  std::vector<mlir::Value> four(const std::string& name, mlir::Type type,
                                const std::vector<mlir::Value>& arguments);
  mlir::Value declare_shared(const std::string& name, std::uint64_t bytes, unsigned alignment, bool dynamic);

  mlir::Operation* module_;
  std::size_t shared_count_ = 0;
};

}  // namespace kiln::ptx
