#include "reference/assembler.h"

#include <algorithm>
#include <limits>
#include <queue>

namespace kiln::reference {

namespace {

constexpr std::size_t widest = 8;
constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

std::uint32_t reserve(Code& code, std::size_t bytes) {
  const std::size_t at = code.register_bytes;
  code.register_bytes += bytes;
  if (code.register_bytes > std::numeric_limits<std::uint32_t>::max()) {
    throw Error(ErrorCode::out_of_memory,
                "kernel " + code.kernel->name + " holds over 4 GiB of values at once",
                "use a smaller workgroup, or compute values closer to where they are used.",
                code.module->locate(code.kernel->where));
  }
  return static_cast<std::uint32_t>(at);
}

/// No two instructions share a site that has operands, so each operand is visited once.
template <class Visit>
void each_varying(Code& code, Instruction& instruction, const Visit& visit) {
  const auto consider = [&](Operand& operand) {
    if (!operand.uniform()) visit(operand);
  };
  consider(instruction.out);
  std::ranges::for_each(instruction.in, consider);
  std::ranges::for_each(code.sites[instruction.site].operands, consider);
}

}  // namespace

Assembler::Assembler(Code& code) : code_(code), block_end_(new_label()) {}

Operand Assembler::fresh(DType type, bool varies) {
  if (!varies || code_.kernel->invocations() == 1) return {reserve(code_, widest), type, 0};
  return {values_++, type, static_cast<std::uint8_t>(size_of(type))};
}

Operand Assembler::constant(Scalar value) {
  return code_.constants.emplace_back(fresh(value.type(), false), value).first;
}

Operand Assembler::apply(ir::Op op, DType type, std::span<const Operand> operands) {
  const Operand out = fresh(type, !std::ranges::all_of(operands, &Operand::uniform));
  apply_into(out, op, operands);
  return out;
}

void Assembler::apply_into(Operand out, ir::Op op, std::span<const Operand> operands) {
  Instruction instruction{out.uniform() ? Opcode::uniform : Opcode::varying, out};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    instruction.in.at(i) = out.uniform() ? operands[i] : spread(operands[i]);
  }
  instruction.function = ir::lane_function(op, out.type, operands.back().type);
  emit(instruction);
}

void Assembler::move(Operand to, Operand from) {
  if (to.uniform()) {
    apply_into(to, ir::Op::bitcast, {&from, 1});
  } else {
    emit({Opcode::move, to, {from}});
  }
}

Operand Assembler::copy(Operand value, bool varies) {
  const Operand result = fresh(value.type, varies || !value.uniform());
  move(result, value);
  return result;
}

Operand Assembler::spread(Operand value) { return value.uniform() ? copy(value, true) : value; }

Assembler::Label Assembler::new_label() {
  labels_.push_back(0);
  return static_cast<Label>(labels_.size() - 1);
}

void Assembler::place(Label label) { labels_[label] = static_cast<std::uint32_t>(code_.instructions.size()); }

Assembler::Branches Assembler::begin_branches() { return {.outer_end = block_end_, .end = new_label()}; }

void Assembler::begin_arm(Branches& branches, Operand condition) {
  branches.next = new_label();
  if (!branches.close && !condition.uniform()) {
    branches.close = new_label();
    open();
  }
  if (branches.close) block_end_ = branches.next;
  emit({.opcode = branches.close ? Opcode::choose : Opcode::jump_unless,
        .in = {condition},
        .target = branches.next});
}

void Assembler::end_arm(Branches& branches) {
  if (!branches.close) emit({.opcode = Opcode::jump, .target = branches.end});
  place(branches.next);
  if (!branches.close) return;
  emit({.opcode = Opcode::otherwise, .target = *branches.close});
  block_end_ = *branches.close;
}

void Assembler::end_branches(Branches& branches) {
  block_end_ = branches.outer_end;
  if (branches.close) {
    place(*branches.close);
    close(Opcode::close);
  }
  place(branches.end);
}

void Assembler::open() {
  emit({Opcode::open});
  code_.depth = std::max(code_.depth, ++depth_);
}

void Assembler::close(Opcode opcode) {
  emit({.opcode = opcode, .target = block_end_});
  --depth_;
}

void Assembler::finish() {
  place(block_end_);
  for (Instruction& instruction : code_.instructions) instruction.target = labels_[instruction.target];
  assign_registers();
}

/// For each value, the last instruction that needs it. One made outside a loop is needed until the loop ends.
std::vector<std::size_t> Assembler::last_uses() {
  std::vector<Instruction>& instructions = code_.instructions;
  std::vector<std::size_t> loop_end(instructions.size(), never);
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (instructions[i].opcode == Opcode::repeat) loop_end[instructions[i].target] = i;
  }
  std::vector<std::size_t> first(values_, never);
  std::vector<std::size_t> last(values_, 0);
  std::vector<std::size_t> loop_starts;
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (loop_end[i] != never) loop_starts.push_back(i);
    each_varying(code_, instructions[i], [&](const Operand& value) {
      first[value.at] = std::min(first[value.at], i);
      const auto entered = std::ranges::upper_bound(loop_starts, first[value.at]);
      last[value.at] = std::max(last[value.at], entered == loop_starts.end() ? i : loop_end[*entered]);
    });
    if (instructions[i].opcode == Opcode::repeat) loop_starts.pop_back();
  }
  return last;
}

void Assembler::assign_registers() {
  const std::vector<std::size_t> last = last_uses();
  const std::size_t bytes = widest * code_.kernel->invocations();
  std::vector<std::optional<std::uint32_t>> homes(values_);
  for (std::uint32_t value = 0; value < pinned_; ++value) homes[value] = reserve(code_, bytes);

  using Lease = std::pair<std::size_t, std::uint32_t>;  // Until when, and which registers.
  std::priority_queue<Lease, std::vector<Lease>, std::greater<>> leases;
  for (std::size_t i = 0; i < code_.instructions.size(); ++i) {
    each_varying(code_, code_.instructions[i], [&](Operand& value) {
      std::optional<std::uint32_t>& home = homes[value.at];
      if (!home) {
        const bool expired = !leases.empty() && leases.top().first < i;
        home = expired ? leases.top().second : reserve(code_, bytes);
        if (expired) leases.pop();
        leases.emplace(last[value.at], *home);
      }
      value.at = *home;
    });
  }

  const auto settle = [&](Operand& id) {
    if (!id.uniform()) id.at = *homes[id.at];
  };
  std::ranges::for_each(code_.local_id, settle);
  std::ranges::for_each(code_.global_id, settle);
  settle(code_.local_index);
}

}  // namespace kiln::reference
