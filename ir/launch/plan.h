#pragma once

// How a compiled program is launched, in terms that every device shares.
//
// Each kernel of the program as written is a Dispatch. Duplicates (ir/launch/dedup.h) share one KernelPlan,
// which is one function or entry point, written in terms of the first duplicate's buffers and uniforms.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/core/module.h"

namespace kiln::ir {

struct Deduplication;

struct UniformSlot {
  SymbolRef symbol;
  /// Bytes into the kernel's uniform block. A slot is 8 bytes, so aligned, for a 64-bit type; any other
  /// value is zero-extended to 4 bytes.
  std::uint32_t offset = 0;
};

/// One piece of compiled code.
struct KernelPlan {
  std::string entry;  ///< An identifier that is unique here, and safe in C, GLSL and PTX.
  std::array<std::uint32_t, 3> workgroup = {};
  /// The binding numbers that the code knows its buffers by, ascending. They are SPIR-V's bindings; a CPU or
  /// PTX entry takes the addresses in this order. What is bound to each is in Dispatch::buffers.
  std::vector<std::uint32_t> buffers;
  /// The params and outer `let`s that the code reads, then `fault_offset`. The values are in
  /// Dispatch::uniforms.
  std::vector<UniformSlot> uniforms;
  std::uint32_t uniform_bytes = 0;  ///< A multiple of 8.
  std::uint64_t shared_bytes = 0;
  bool can_fault = false;
  /// Null, unless duplicates share code that can fault: then a u32 uniform, which the code adds to a fault's
  /// code.
  SymbolRef fault_offset;

  /// Where one of `buffers` stands among them.
  std::size_t position_of(std::uint32_t binding) const;
};

/// One kernel of the program as written.
struct Dispatch {
  std::string name;
  std::uint32_t kernel = 0;            ///< Into Plan::kernels.
  std::array<Expr, 3> groups = {};     ///< As in Kernel::groups.
  std::vector<std::uint32_t> buffers;  ///< For each of KernelPlan::buffers, the buffer to put there.
  std::vector<Expr> uniforms;  ///< For each of KernelPlan::uniforms, its value over the program's own.
};

struct Fill {
  std::uint32_t binding = 0;
  Scalar value;  ///< Of the buffer's type.
  /// The dispatch that it comes just ahead of, even if that has no workgroups: the first that touches a
  /// scratch buffer, and 0 for any other buffer, also in a program with no kernels.
  std::uint32_t before = 0;
};

/// Scratch buffers, by binding number, that start at the same address since their lifetimes do not meet.
using ScratchSlot = std::vector<std::uint32_t>;

inline constexpr std::uint64_t scratch_alignment = 256;

/// The part that is fixed at compile time.
struct Plan {
  /// Every declaration, and the lowered kernel of each of `kernels`. The pointers below point into it.
  Program program;
  std::vector<SymbolRef> buffers;  ///< By binding number.
  std::vector<KernelPlan> kernels;
  std::vector<Dispatch> dispatches;  ///< In the order that they run.
  std::vector<Fill> fills;           ///< In the order that they run.
  /// The slots lie end to end from offset 0. Each takes the bytes of its largest member, rounded up to
  /// `scratch_alignment`. A scratch buffer that no kernel touches is in none, and is not filled.
  std::vector<ScratchSlot> scratch_slots;
  /// A failing assert stores its code in the status word, unless that is already set; 0 means no fault.
  std::unordered_map<const Stmt*, std::uint32_t> fault_codes;
  std::vector<Diagnostic> faults;                             ///< faults[status - 1]
  std::unordered_map<const Symbol*, std::uint32_t> bindings;  ///< The inverse of `buffers`.

  const Module& module() const { return module_of(program); }
  /// The binding number of a buffer, or of a view's buffer.
  std::uint32_t binding_of(const Symbol& array) const;
};

/// `lowered` has a kernel for each set of `dedup`. Back ends get their plans from passes::plan.
Plan make_plan(Module lowered, const Deduplication& dedup);

struct Step {
  enum class Kind : std::uint8_t { fill, dispatch };
  Kind kind = Kind::dispatch;
  std::uint32_t index = 0;  ///< The binding number to fill, or which of Plan::kernels to run.
  Scalar fill;              ///< Of the buffer's type.
  std::array<std::uint32_t, 3> groups = {};  ///< None is 0: a step that would do nothing is left out.
  std::vector<std::byte> uniforms;           ///< The kernel's uniform block.
  std::vector<std::uint32_t> buffers;        ///< Dispatch::buffers.
  std::uint32_t dispatch = 0;                ///< Into Plan::dispatches.
};

/// The part that follows from the params.
struct Schedule {
  /// By binding number; 0 for a scratch buffer that is in no slot.
  std::vector<std::uint64_t> buffer_bytes;
  std::vector<std::uint64_t> scratch_offsets;  ///< By binding number, for scratch buffers.
  std::uint64_t scratch_bytes = 0;
  /// Each must have finished before the next starts, since scratch buffers share memory.
  std::vector<Step> steps;
};

}  // namespace kiln::ir
