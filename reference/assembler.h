#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "reference/code.h"

namespace kiln::reference {

/// Appends instructions to a Code. Until `finish`, a target is a label, and a varying operand's `at` is a
/// value's number; `finish` gives values whose lives do not overlap the same registers.
class Assembler {
 public:
  using Label = std::uint32_t;

  /// The arms of an `if` or of a lazy operator.
  struct Branches {
    Label outer_end = 0;
    Label end = 0;
    Label next = 0;
    std::optional<Label> close = {};  ///< Set from the first condition that varies.
  };

  explicit Assembler(Code& code);

  Operand fresh(DType type, bool varies);
  /// Keeps every value made so far, each a `u32`, for the whole kernel.
  void pin_values() { pinned_ = values_; }
  Operand constant(Scalar value);
  /// The value of an operand that `constant` gave.
  std::optional<Scalar> as_constant(Operand operand) const;

  void emit(const Instruction& instruction) { code_.instructions.push_back(instruction); }
  Operand apply(ir::Op op, DType type, std::span<const Operand> operands);
  /// `out` varies if any operand does.
  void apply_into(Operand out, ir::Op op, std::span<const Operand> operands);
  void move(Operand to, Operand from);
  Operand copy(Operand value, bool varies);
  /// `value`, held by each invocation separately.
  Operand spread(Operand value);

  Label new_label();
  void place(Label label);

  Branches begin_branches();
  /// What follows runs for those who took no earlier arm, and for whom `condition` holds.
  void begin_arm(Branches& branches, Operand condition);
  /// What follows runs for those who have taken no arm.
  void end_arm(Branches& branches);
  /// Leaves out an `end_arm` that nothing would follow.
  void end_last_arm(Branches& branches) { place(branches.next); }
  void end_branches(Branches& branches);

  /// Starts a construct with its own mask; `close` ends it with Opcode::close or Opcode::close_loop.
  void open();
  void close(Opcode opcode);

  /// Where to go on when nobody is left active.
  Label block_end() const { return block_end_; }
  void set_block_end(Label label) { block_end_ = label; }

  void finish();

 private:
  std::vector<std::size_t> last_uses();
  void mark_updates(const std::vector<std::size_t>& last);
  void assign_registers(const std::vector<std::size_t>& last);

  Code& code_;
  std::map<std::pair<DType, std::uint64_t>, Operand> constants_;
  std::vector<std::uint32_t> labels_;
  Label block_end_;
  std::uint32_t values_ = 0;
  std::uint32_t pinned_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace kiln::reference
