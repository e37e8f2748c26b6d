#include "reference/machine.h"

#include <algorithm>
#include <bit>
#include <cstdio>

namespace kiln::reference {

namespace {

/// One run of invocations' values, packed.
struct Run {
  std::byte* values;
  std::size_t count;
  std::size_t size;

  std::byte* operator[](std::size_t i) const { return values + i * size; }
};

void reduce(const Run& run, ir::LaneFunction combine) {
  for (std::size_t s = std::bit_ceil(run.count) / 2; s > 0; s /= 2) {
    combine(run[0], run[0], run[s], nullptr, std::min(s, run.count - s));
  }
  for (std::size_t i = 1; i < run.count; ++i) std::memcpy(run[i], run[0], run.size);
}

void scan(const Run& run, ir::LaneFunction combine) {
  for (std::size_t s = 1; s < run.count; s *= 2) {
    for (std::size_t i = run.count - 1; i >= s; --i) combine(run[i], run[i], run[i - s], nullptr, 1);
  }
}

}  // namespace

Machine::Machine(Launch& launch, std::uint64_t thread)
    : launch_(launch),
      code_(launch.code),
      lanes_(code_.kernel->invocations()),
      clock_{launch.start_time, 0, launch.start_time + thread},
      mask_(lanes_, code_.depth),
      registers_(code_.register_bytes),
      private_(code_.private_bytes * lanes_),
      elements_(lanes_),
      own_steps_(lanes_) {
  for (const auto& [operand, value] : code_.constants) set(operand, 0, value.bits());
  const auto [width, height, depth] = code_.kernel->workgroup;
  for (std::uint32_t lane = 0; lane < lanes_; ++lane) {
    set(code_.local_index, lane, lane);
    set(code_.local_id[0], lane, lane % width);
    set(code_.local_id[1], lane, lane / width % height);
    set(code_.local_id[2], lane, lane / width / height);
  }
  attach_arrays();
}

void Machine::start(const GroupId& group) {
  group_ = group;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    set(code_.group_id[axis], 0, group[axis]);
    const std::uint32_t first = group[axis] * code_.kernel->workgroup[axis];
    const Operand local = code_.local_id[axis];
    for (std::size_t lane = 0; lane < (local.uniform() ? 1 : lanes_); ++lane) {
      set(code_.global_id[axis], lane, first + get<std::uint32_t>(local, lane));
    }
  }
  advance_clock();
  clock_.group_start = clock_.now;
  mask_.reset();
  if (most_own_steps_ != 0) std::ranges::fill(own_steps_, 0);
  common_steps_ = most_own_steps_ = 0;
}

void Machine::advance_clock() {
  clock_.now += Clock::tick;
  if (clock_.now < Clock::end) return;
  throw Error(ErrorCode::limit_exceeded, "the reference cannot follow more than 2^40 workgroups and barriers",
              "check the program on a smaller input.");
}

void Machine::run(const GroupId& group) {
  start(group);
  const Instruction* const first = code_.instructions.data();
  const Instruction* const end = first + code_.instructions.size();
  std::byte* const registers = registers_.data();
  for (const Instruction* next = first; next != end;) {
    const Instruction& now = *next++;
    if (now.opcode == Opcode::uniform) {
      now.function(registers + now.out.at, registers + now.in[0].at, registers + now.in[1].at,
                   registers + now.in[2].at, 1);
      continue;
    }
    bool go_on = false;
    // clang-format off
    switch (now.opcode) {
      case Opcode::jump: break;
      case Opcode::jump_unless: go_on = condition(now)[0]; break;
      case Opcode::choose: go_on = mask_.choose(condition(now)); break;
      case Opcode::otherwise: go_on = mask_.otherwise(); break;
      case Opcode::close: go_on = mask_.close(); break;
      case Opcode::iterate:
        if (launch_.cancelled.load(std::memory_order_relaxed)) return;
        go_on = mask_.iterate(condition(now));
        if (go_on) count_step(now);
        break;
      case Opcode::repeat: go_on = !mask_.repeat(); break;
      case Opcode::close_loop: go_on = mask_.close_loop(); break;
      case Opcode::break_: mask_.leave(Mask::Exit::broke); break;
      case Opcode::continue_: mask_.leave(Mask::Exit::continued); break;
      case Opcode::return_: mask_.leave(Mask::Exit::returned); break;
      default: execute(now); continue;
    }
    // clang-format on
    if (!go_on) next = first + now.target;
  }
}

/// An instruction that never jumps.
inline void Machine::execute(const Instruction& instruction) {
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::varying: compute(instruction); break;
    case Opcode::move: move(instruction.out, instruction.in[0]); break;
    case Opcode::check_finite: check_finite(instruction); break;
    case Opcode::load: load(instruction); break;
    case Opcode::store: store(instruction); break;
    case Opcode::atomic: atomic(instruction); break;
    case Opcode::fill: fill(instruction); break;
    case Opcode::collective: collective(instruction); break;
    case Opcode::barrier: require_everyone(instruction); advance_clock(); break;
    case Opcode::assert_: check_assertion(instruction); break;
    case Opcode::print: print(instruction); break;
    case Opcode::open: mask_.open(); break;
    default: break;
  }
  // clang-format on
}

void Machine::compute(const Instruction& instruction) {
  const std::size_t first = mask_.active().front();
  const auto& [a, b, c] = instruction.in;
  instruction.function(address(instruction.out, first), address(a, first), address(b, first),
                       address(c, first), mask_.active().back() + 1 - first);
}

void Machine::move(Operand to, Operand from) {
  const Lanes lanes = mask_.active();
  if (!from.uniform() && lanes.back() + 1U - lanes.front() == lanes.size()) {
    std::memmove(address(to, lanes.front()), address(from, lanes.front()), lanes.size() * to.stride);
    return;
  }
  visit_width(to.type, [out = address(to), in = address(from), stride = from.stride, lanes]<class T>(T) {
    for (const std::size_t lane : lanes) std::memcpy(out + lane * sizeof(T), in + lane * stride, sizeof(T));
  });
}

inline void Machine::count_step(const Instruction& instruction) {
  if (mask_.is_full()) {
    ++common_steps_;
  } else {
    for (const std::uint16_t lane : mask_.active())
      most_own_steps_ = std::max(most_own_steps_, ++own_steps_[lane]);
  }
  if (common_steps_ + most_own_steps_ <= launch_.options.max_steps) return;
  const auto busiest = std::ranges::max_element(own_steps_) - own_steps_.begin();
  throw Fault{step_limit(place(site_of(instruction), static_cast<std::uint32_t>(busiest)),
                         launch_.options.max_steps)};
}

void Machine::require_everyone(const Instruction& instruction) {
  if (mask_.is_full()) return;
  const Lanes arrived = mask_.active();
  std::uint32_t absent = 0;
  while (absent < arrived.size() && arrived[absent] == absent) ++absent;
  throw Fault{barrier_divergence(place(site_of(instruction), arrived.front()), arrived.size(), absent,
                                 mask_.exit_of(absent) == Mask::Exit::returned)};
}

void Machine::collective(const Instruction& instruction) {
  require_everyone(instruction);
  const Site& site = site_of(instruction);
  const Operand input = instruction.in[0];
  for (std::size_t first = 0; first < lanes_; first += site.run) {
    const Run run{address(instruction.out, first), site.run, size_of(input.type)};
    if (site.op == ir::Op::workgroup_shuffle) {
      for (std::size_t i = 0; i < run.count; ++i) {
        const std::size_t source = first + get<std::uint32_t>(instruction.in[1], first + i) % run.count;
        std::memcpy(run[i], address(input, source), run.size);
      }
    } else {
      std::memcpy(run[0], address(input, first), run.count * run.size);
      (site.op == ir::Op::workgroup_scan ? scan : reduce)(run, instruction.function);
    }
  }
  if (launch_.options.trap_nan && launch_.watch == nullptr) check_collective_finite(instruction);
}

void Machine::check_collective_finite(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  for (std::uint32_t first = 0; first < lanes_; first += site.run) {
    const std::uint32_t end = first + site.run;
    std::uint32_t finite_end = first;
    while (finite_end < end && is_finite(scalar(instruction.in[0], finite_end))) ++finite_end;
    // A scan's result depends only on the inputs up to its own.
    if (finite_end < end && site.op != ir::Op::workgroup_scan) continue;
    for (std::uint32_t lane = first; lane < finite_end; ++lane) {
      const Scalar result = scalar(instruction.out, lane);
      if (!is_finite(result)) throw Fault{non_finite(place(site, lane), result, {})};
    }
  }
}

void Machine::check_assertion(const Instruction& instruction) {
  if (launch_.watch != nullptr) return;
  const Condition holds = condition(instruction);
  for (const std::uint16_t lane : mask_.active()) {
    if (!holds[lane]) throw Fault{failed_assertion(place(site_of(instruction), lane))};
  }
}

void Machine::check_finite(const Instruction& instruction) {
  if (launch_.watch != nullptr) return;
  const Site& site = site_of(instruction);
  for (const std::uint16_t lane : mask_.active()) {
    const Scalar result = scalar(instruction.in[0], lane);
    if (is_finite(result)) continue;
    const std::vector<Scalar> operands = operands_of(site, lane);
    if (std::ranges::all_of(operands, is_finite))
      throw Fault{non_finite(place(site, lane), result, operands)};
  }
}

void Machine::print(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  for (const std::uint16_t lane : mask_.active()) {
    const std::string line = printed_line(place(site, lane), operands_of(site, lane));
    if (launch_.options.print) {
      launch_.options.print(line);
    } else {
      std::fwrite((line + '\n').data(), 1, line.size() + 1, stderr);
    }
  }
}

Scalar Machine::scalar(Operand operand, std::size_t lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, address(operand, lane), size_of(operand.type));
  return Scalar::from_bits(operand.type, bits);
}

std::vector<Scalar> Machine::operands_of(const Site& site, std::size_t lane) {
  std::vector<Scalar> values;
  values.reserve(site.operands.size());
  for (const Operand operand : site.operands) values.push_back(scalar(operand, lane));
  return values;
}

}  // namespace kiln::reference
