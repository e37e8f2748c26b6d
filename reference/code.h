#pragma once

// A kernel as the evaluator runs it: a list of instructions, each for a whole workgroup.

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/core/checks.h"
#include "ir/eval/lanes.h"
#include "ir/runtime/binding.h"

namespace kiln::reference {

/// Arithmetic is done on blocks of this many invocations. A uniform value fills one block, which stands for
/// all.
constexpr std::size_t block_lanes = 16;

/// The blocks from lane `first`, which starts one, to the one that holds lane `end - 1`.
struct Blocks {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

template <class T>
void set_uniform(std::byte* block, T value) {
  for (std::size_t i = 0; i < block_lanes; ++i) std::memcpy(block + i * sizeof value, &value, sizeof value);
}

/// Calls `visit` with a zero of the unsigned type that is as wide as `type`.
template <class Visit>
void visit_width(DType type, const Visit& visit) {
  const std::size_t size = size_of(type);
  if (size == 4) return visit(std::uint32_t{});
  if (size == 8) return visit(std::uint64_t{});
  if (size == 2) return visit(std::uint16_t{});
  return visit(std::uint8_t{});
}

/// A value in a workgroup's registers. Invocation `i` finds its own at byte `at + i * stride`.
struct Operand {
  std::uint32_t at = 0;
  DType type = u32;
  std::uint8_t stride = 0;

  /// Whether it is held once, being the same for all who may look at it.
  bool uniform() const { return stride == 0; }
};

/// All but the last group act on the active invocations, of which there is always at least one.
enum class Opcode : std::uint8_t {
  compute,       ///< out = routine(in). It may overwrite what inactive ones hold.
  update,        ///< The same, for a value that only the `move` after it needs. A full workgroup skips that.
  move,          ///< out = in[0]
  check_finite,  ///< in[0] was computed from the site's operands.
  count,         ///< Counts the site's access, which comes next; or, without an array, its arithmetic.
  load,          ///< out = the site's element
  store,         ///< the site's element = in[0]
  atomic,        ///< out = the site's element, which is then combined with `in` by `function`
  fill,          ///< the site's private array = in[0]
  collective,    ///< out = the site's operation over `in`, combining by `function`
  barrier,
  enter,  ///< Until `leave`, the invocations are strangers (Clock).
  leave,
  assert_,  ///< in[0]
  print,

  jump,
  jump_unless,  ///< in[0], which is uniform
  // Each of these is the Mask operation of its name. They jump if they leave nobody active, except for
  // `repeat`, which jumps if they are not all done.
  open,
  choose,  ///< in[0]
  otherwise,
  close,
  iterate,  ///< in[0]
  repeat,
  close_loop,
  break_,
  continue_,
  return_,
};

struct Instruction;
/// Applies an instruction's operation to its `in`. `out` is the address of the result's lane 0.
using Routine = void (*)(std::byte* out, const Instruction& instruction, const std::byte* registers,
                         Blocks blocks);

struct Instruction {
  Opcode opcode = Opcode::jump;
  Operand out = {};
  std::array<Operand, 3> in = {};
  ir::LaneFunction function = nullptr;
  std::uint32_t site = 0;
  std::uint32_t target = 0;
  Routine routine = nullptr;
};

/// One index of an access. An element's number is below 2^32, so it is summed modulo that.
struct Axis {
  Operand index;
  std::uint32_t stride = 0;
  std::uint64_t limit = 0;  ///< The index is in bounds if its bits, as an unsigned number, are below this.
};

struct Site;
/// A load that needs no shadow, from `data`, for whole blocks whether or not all their lanes are active.
/// False if the indices are not of the simple form that it expects, or are out of bounds.
using QuickLoad = bool (*)(std::byte* out, const Site& site, const std::byte* data,
                           const std::byte* registers, Blocks blocks);

/// The rest of an instruction that touches memory, or has something to report.
struct Site {
  ir::Span where = {};
  ir::Op op = ir::Op::load;
  std::vector<Operand> operands = {};         ///< An element's indices, or the values to print or to check.
  std::vector<const ir::Symbol*> names = {};  ///< Of the operands of an `assert`.
  std::uint32_t array = 0;
  std::uint32_t run = 0;           ///< The invocations that a collective combines.
  bool discarded = false;          ///< An atomic whose old value is not wanted.
  const ir::Stmt* stmt = nullptr;  ///< An `assert`, `print` or loop.
  /// Of a `count`: the kind of access, and how many elements it takes at once.
  std::optional<ir::AccessKind> access = {};
  std::uint32_t width = 1;
  int flops = 0;
  std::uint32_t region = 0;
  std::vector<Axis> axes = {};
  bool has_varying_axis = false;
  QuickLoad quick_load = nullptr;
};

struct Array {
  const ir::Symbol* symbol = nullptr;
  ir::Geometry geometry;
  std::size_t private_offset = 0;  ///< Bytes into one invocation's private memory.
};

/// Region 0 is the kernel itself.
struct Region {
  std::string name;
  std::uint32_t parent = 0;
};

struct Code {
  const ir::Module* module = nullptr;
  const ir::Kernel* kernel = nullptr;
  std::shared_ptr<const ir::Kernel> defined;  ///< What is run in its place, if it has tiles.
  std::array<std::uint32_t, 3> groups = {};

  std::vector<Instruction> instructions;
  std::vector<Site> sites = {{}};
  std::vector<Array> arrays;
  std::vector<Region> regions = {{}};

  // What the registers must hold before the first instruction. No instruction changes these.
  std::vector<std::pair<Operand, Scalar>> constants;
  std::array<Operand, 3> group_id, local_id;
  Operand local_index;

  std::size_t register_bytes = 0;
  std::size_t private_bytes = 0;  ///< Of one invocation.
  std::size_t depth = 0;          ///< How many `open`s can be waiting for their `close`.
};

/// Gives the site of each load, store and atomic its `axes` and `quick_load`, once its operands have their
/// registers.
void plan_accesses(Code& code);

/// The instructions that a run can do without.
enum class Extras : std::uint8_t { none, check_finite, count };

Code compile(const ir::Module& module, std::size_t kernel, const ir::Sizes& sizes, Extras extras);

}  // namespace kiln::reference
