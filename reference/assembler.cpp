#include "reference/assembler.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <queue>

#include "reference/routines.h"

namespace kiln::reference {

namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t never = std::numeric_limits<std::size_t>::max();

std::size_t round_up(std::size_t value, std::size_t unit) { return (value + unit - 1) / unit * unit; }

std::uint32_t reserve(Code& code, DType type, std::size_t lanes) {
  const std::size_t at = code.register_bytes;
  code.register_bytes += round_up(round_up(lanes, block_lanes) * size_of(type), cache_line);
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
  if (!varies || code_.kernel->invocations() == 1) return {reserve(code_, type, 1), type, 0};
  return {values_++, type, static_cast<std::uint8_t>(size_of(type))};
}

Operand Assembler::constant(Scalar value) {
  const auto [entry, is_new] = constants_.try_emplace({value.type(), value.bits()});
  if (is_new) entry->second = code_.constants.emplace_back(fresh(value.type(), false), value).first;
  return entry->second;
}

std::optional<Scalar> Assembler::as_constant(Operand operand) const {
  // They were given their registers in order.
  const auto found = std::ranges::lower_bound(code_.constants, operand.at, {},
                                              [](const auto& constant) { return constant.first.at; });
  if (!operand.uniform() || found == code_.constants.end() || found->first.at != operand.at) return {};
  return found->second;
}

Operand Assembler::apply(ir::Op op, DType type, std::span<const Operand> operands) {
  const bool divides = (op == ir::Op::div || op == ir::Op::rem) && (type == u32 || type == u64);
  const std::uint64_t divisor = divides ? as_constant(operands[1]).value_or(0U).bits() : 0;
  if (std::has_single_bit(divisor)) {
    const Scalar bits = op == ir::Op::div ? Scalar(std::countr_zero(divisor)) : Scalar(divisor - 1);
    return apply(op == ir::Op::div ? ir::Op::shr : ir::Op::bit_and, type,
                 std::array{operands[0], constant(bits.cast(type))});
  }
  const Operand out = fresh(type, !std::ranges::all_of(operands, &Operand::uniform));
  apply_into(out, op, operands);
  return out;
}

void Assembler::apply_into(Operand out, ir::Op op, std::span<const Operand> operands) {
  Instruction instruction{Opcode::compute, out};
  std::ranges::copy(operands, instruction.in.begin());
  instruction.function = ir::lane_function(op, out.type, operands.back().type);
  const Routines routines = routines_for(op, out.type, operands.back().type);
  instruction.routine = out.uniform() ? routines.uniform : routines.varying;
  emit(instruction);
}

void Assembler::move(Operand to, Operand from) {
  apply_into(to, ir::Op::bitcast, {&from, 1});
  if (!to.uniform()) code_.instructions.back().opcode = Opcode::move;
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
  const std::vector<std::size_t> last = last_uses();
  mark_updates(last);
  assign_registers(last);
}

void Assembler::mark_updates(const std::vector<std::size_t>& last) {
  for (std::size_t i = 1; i < code_.instructions.size(); ++i) {
    Instruction& before = code_.instructions[i - 1];
    const Instruction& move = code_.instructions[i];
    if (before.opcode != Opcode::compute || move.opcode != Opcode::move) continue;
    if (before.out.uniform() || move.in[0].uniform() || before.out.at != move.in[0].at) continue;
    if (last[before.out.at] == i) before.opcode = Opcode::update;
  }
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

/// Registers pass only between values of one width, so a result may share those of its operand.
void Assembler::assign_registers(const std::vector<std::size_t>& last) {
  const std::size_t lanes = code_.kernel->invocations();
  std::vector<std::optional<std::uint32_t>> homes(values_);
  for (std::uint32_t value = 0; value < pinned_; ++value) homes[value] = reserve(code_, u32, lanes);

  using Lease = std::pair<std::size_t, std::uint32_t>;  // Until when, and which registers.
  std::map<std::size_t, std::priority_queue<Lease, std::vector<Lease>, std::greater<>>> leases_by_width;
  for (std::size_t i = 0; i < code_.instructions.size(); ++i) {
    each_varying(code_, code_.instructions[i], [&](Operand& value) {
      std::optional<std::uint32_t>& home = homes[value.at];
      if (!home) {
        auto& leases = leases_by_width[value.stride];
        const bool expired = !leases.empty() && leases.top().first < i;
        home = expired ? leases.top().second : reserve(code_, value.type, lanes);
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
  settle(code_.local_index);
}

}  // namespace kiln::reference
