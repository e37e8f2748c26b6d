#pragma once

// A simulator of PTX, written from NVIDIA's "Parallel Thread Execution ISA". It shares no code with kiln, so
// that their mistakes cannot cancel. What the ISA leaves undefined is a Fault here, or else gives `junk`.
//
// This file is the decoded form: each PTX statement becomes a few instructions over numbered slots.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace simulator {

/// Values of CUresult.
enum class Status : int {  // NOLINT(performance-enum-size): the driver's ABI
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  not_initialized = 3,
  no_device = 100,
  invalid_device = 101,
  invalid_context = 201,
  invalid_ptx = 218,
  unsupported_ptx_version = 222,
  invalid_handle = 400,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  launch_timeout = 702,
  misaligned_address = 716,
  launch_failed = 719,
  capture_unsupported = 900,
  capture_invalidated = 901,
};

struct Fault : std::runtime_error {
  Fault(Status code, const std::string& message) : std::runtime_error(message), status(code) {}
  Status status;
};

[[noreturn]] inline void refuse(const std::string& why) { throw Fault(Status::invalid_ptx, why); }

[[noreturn]] inline void fail(const std::string& why) { throw Fault(Status::launch_failed, why); }

inline constexpr std::uint64_t junk = 0xcdcd'cdcd'cdcd'cdcd;
inline constexpr unsigned warp_size = 32;

/// One register of each thread of a warp. A value is extended to 64 bits as its type says, and whoever reads
/// it takes only the bits of the type that it expects.
using Lanes = std::array<std::uint64_t, warp_size>;
using Mask = std::uint32_t;
inline constexpr Mask whole_warp = ~Mask{0};
/// A register, a constant or an Input. Slot 0 takes results that are not wanted.
using Slot = std::uint32_t;

enum class Space : std::uint8_t { generic, global, shared, local, param };

enum class Flow : std::uint8_t {
  next,
  branch,  ///< To `target`.
  table,   ///< To one of Kernel::tables[target], chosen by slots[0].
  exit,
  barrier,
  gather,  ///< Waits for the threads in the mask in slots[0], then acts for all at once.
};

/// The operands of a `wgmma`.
struct WarpgroupProduct {
  std::vector<Slot> sums;
  std::vector<Slot> left;  ///< Four words, or a descriptor.
  Slot right, keeps_sums;
  bool is_bfloat, transposes_left, transposes_right;
};

struct Instruction;
struct Warp;
using Action = void (*)(const Instruction&, Warp&, Mask);

struct Instruction {
  Action action = nullptr;
  std::array<Slot, 15> slots = {};  ///< The result and its operands; or an address and the elements there.
  Slot guard = 0;
  bool guard_is_negated = false;
  Flow flow = Flow::next;
  Space space = Space::generic;
  std::uint8_t elements = 1;
  std::uint32_t target = 0;
  std::uint32_t line = 0;
  std::int64_t offset = 0;  ///< Added to the address.
  std::shared_ptr<const WarpgroupProduct> product = {};
};

/// A slot that is set before a thread starts.
struct Input {
  enum class Kind : std::uint8_t { constant, tid, ntid, ctaid, nctaid, laneid };
  Slot slot;
  Kind kind;
  std::uint64_t value;  ///< The constant or the axis.
};

/// Of shared or local memory, or a parameter. Variable `k` of its space lies at `(k + 1) << variable_shift`,
/// so that an access which leaves one cannot land in the next.
struct Variable {
  std::size_t bytes = 0;
  bool is_dynamic = false;
};
inline constexpr unsigned variable_shift = 20;

using Dim3 = std::array<std::uint32_t, 3>;

struct Kernel {
  std::string name;
  std::vector<Variable> params;
  Dim3 required_threads = {};  ///< Zeros, if any will do.
  std::uint32_t max_threads = 1024;
  std::vector<Variable> shared;
  std::vector<Variable> local;
  std::vector<Instruction> code;
  std::vector<std::vector<std::uint32_t>> tables;
  std::vector<Input> inputs;
  Slot slots = 1;
};

struct Module {
  int version = 0;           ///< 78 for PTX 7.8.
  int target = 0;            ///< 90 for sm_90.
  bool is_specific = false;  ///< As sm_90a is: it runs on no later card.
  std::vector<Kernel> kernels;
};

/// Refuses every directive, instruction and modifier that it does not know. Unless it `allows_inexact`, that
/// includes those whose bits the ISA does not fix: `.approx`, `.full`, and float arithmetic with no rounding
/// mode, which may be fused. `ex2.approx` is always accepted.
Module parse(std::string_view text, bool allows_inexact);

}  // namespace simulator
