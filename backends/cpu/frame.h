#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/access.h"
#include "backends/cpu/rereads.h"
#include "backends/cpu/runs.h"
#include "ir/eval/known_sizes.h"
#include "ir/launch/plan.h"
#include "passes/legalize/stop_after_faults.h"

namespace kiln::cpu {

/// Memory that lasts as long as a workgroup, with a part for each strip if it has a stride.
struct Storage {
  Value base;
  std::uint64_t start = 0;
  std::uint64_t stride = 0;
};

/// What all the strips of a kernel share while its function is written.
struct Frame {
  Frame(LlvmBuilder& builder, const ir::Plan& program_plan, const ir::KnownSizes& sizes,
        const ir::Kernel& source, const VectorUnit& unit)
      : b(builder),
        plan(program_plan),
        known_sizes(sizes),
        kernel(source),
        analysis(source, unit),
        ops(builder, analysis.layout.width),
        memory(ops, unit),
        scalar_ops(builder, 1),
        scalar_memory(scalar_ops, unit),
        rereads(find_rereads(source)),
        runs(find_runs(source, analysis.in_strip, std::min(analysis.layout.width, unit.lanes))),
        data_loops_(passes::loops_that_data_ends(source)) {}

  const Layout& layout() const { return analysis.layout; }

  /// `bytes` for each of `parts`: on the stack while that stays small, and then in the workspace.
  Storage allocate(std::uint64_t bytes, unsigned parts = 1);
  /// `part` is a u32, or null for the first.
  Value address(const Storage& storage, Value part = {});

  /// Whether these may be written once more, for a special case. Compile time follows such copies.
  bool may_copy(std::span<const ir::Stmt> statements);
  /// Whether a loop's trips depend on what is in memory.
  bool ends_by_data(const ir::Stmt& loop);

  // A kernel returns at these three if the launch was cancelled, or if a fault could keep the loop going.
  void before_workgroup();
  void before_loop(const ir::Stmt& loop);
  void before_trip(const ir::Stmt& loop);

  LlvmBuilder& b;
  const ir::Plan& plan;
  const ir::KnownSizes& known_sizes;
  const ir::Kernel& kernel;
  KernelAnalysis analysis;
  LaneOps ops;
  Accessor memory;
  LaneOps scalar_ops;  ///< For a lane that runs by itself.
  Accessor scalar_memory;
  std::unordered_set<const ir::Node*> rereads;
  std::unordered_map<const ir::Symbol*, Run> runs;
  KernelFacts facts;
  int copies = 0;  ///< Bodies that have asked to be written twice.
  int skips = 0;   ///< Masked bodies that have asked for a scalar test first.

  Value status;
  Value fault_offset;  ///< KernelPlan::fault_offset, or null.
  Value workspace;
  Value streams;                                      ///< Grid::streams, as an i1.
  std::unordered_set<const ir::Symbol*> only_stored;  ///< The `write` buffers that this kernel never reads.
  std::array<Value, 3> group_id;
  std::array<Value, 3> num_groups;
  /// Uniforms, and the counters of loops that the whole workgroup runs in step.
  std::unordered_map<const ir::Symbol*, Lanes> common;
  /// Buffers, views, and shared and private arrays.
  std::unordered_map<const ir::Symbol*, Storage> arrays;

 private:
  void return_after_fault();

  std::unordered_set<const ir::Stmt*> data_loops_;
  std::optional<Divergence> from_data_;
  std::uint64_t stack_bytes_ = 0;
  std::size_t copied_statements_ = 0;
};

}  // namespace kiln::cpu
