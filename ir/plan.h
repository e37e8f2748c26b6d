#pragma once

// How a compiled program is launched, in terms that every device shares.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/binding.h"
#include "ir/module.h"

namespace kiln::ir {

struct UniformSlot {
  SymbolRef symbol;
  /// Bytes into the kernel's uniform block. A slot is 8 bytes, so aligned, for a 64-bit type; any other
  /// value is zero-extended to 4 bytes.
  std::uint32_t offset = 0;
};

struct KernelPlan {
  std::string entry;  ///< An identifier that is unique here, and safe in C, GLSL and PTX.
  std::array<std::uint32_t, 3> workgroup = {};
  std::vector<std::uint32_t> buffers;  ///< The binding numbers that it touches, ascending.
  std::vector<UniformSlot> uniforms;   ///< The params and outer `let`s that it reads.
  std::uint32_t uniform_bytes = 0;     ///< A multiple of 8.
  std::uint64_t shared_bytes = 0;
  bool can_fault = false;
};

/// The part that is fixed at compile time.
struct Plan {
  Program program;                 ///< Lowered. The pointers below point into it.
  std::vector<SymbolRef> buffers;  ///< By binding number.
  std::vector<KernelPlan> kernels;
  /// A failing assert stores its code in the status word, unless that is already set; 0 means no fault.
  std::unordered_map<const Stmt*, std::uint32_t> fault_codes;
  std::vector<Diagnostic> faults;  ///< faults[code - 1]

  const Module& module() const { return module_of(program); }
  /// The binding number of a buffer, or of a view's buffer.
  std::uint32_t binding_of(const Symbol& array) const;
};

Plan make_plan(Module lowered);

struct Step {
  enum class Kind : std::uint8_t { fill, dispatch };
  Kind kind = Kind::dispatch;
  std::uint32_t index = 0;                   ///< The binding number to fill, or the kernel to dispatch.
  Scalar fill;                               ///< Of the buffer's type.
  std::array<std::uint32_t, 3> groups = {};  ///< None is 0: a step that would do nothing is left out.
  std::vector<std::byte> uniforms;           ///< The kernel's uniform block.
};

/// The part that follows from the params.
struct Schedule {
  std::vector<std::uint64_t> buffer_bytes;     ///< By binding number.
  std::vector<std::uint64_t> scratch_offsets;  ///< By binding number, for scratch buffers: multiples of 256.
  std::uint64_t scratch_bytes = 0;
  std::vector<Step> steps;
};

/// `sizes` may be those of the program before it was lowered: passes keep its params, `let`s and buffers.
Schedule make_schedule(const Plan& plan, const Sizes& sizes);

}  // namespace kiln::ir
