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
}

void scan(const Run& run, ir::LaneFunction combine) {
  std::array<std::byte, ir::limits::invocations * sizeof(std::uint64_t)> before;
  for (std::size_t s = 1; s < run.count; s *= 2) {
    std::memcpy(before.data(), run[0], (run.count - s) * run.size);
    combine(run[s], run[s], before.data(), nullptr, run.count - s);
  }
}

}  // namespace

Machine::Machine(Launch& launch, std::uint64_t thread, std::function<void()> pulse)
    : launch_(launch),
      code_(launch.code),
      lanes_(code_.kernel->invocations()),
      clock_{launch.start_time, 0, launch.start_time + thread},
      mask_(lanes_, code_.depth),
      steps_(lanes_, launch.options.max_steps),
      register_store_(code_.register_bytes / sizeof(CacheLine)),
      registers_(reinterpret_cast<std::byte*>(register_store_.data())),
      private_(code_.private_bytes * lanes_),
      list_(lanes_),
      counts_(launch.counts != nullptr ? code_.sites.size() : 0),
      pulse_(std::move(pulse)) {
  for (const auto& [operand, value] : code_.constants) set_uniform(operand, value.bits());
  const auto [width, height, depth] = code_.kernel->workgroup;
  for (std::uint32_t lane = 0; lane < lanes_; ++lane) {
    set(code_.local_index, lane, lane);
    set(code_.local_id[0], lane, lane % width);
    set(code_.local_id[1], lane, lane / width % height);
    set(code_.local_id[2], lane, lane / width / height);
  }
  attach_arrays();
}

std::uint64_t Machine::bytes_for(const Code& code) {
  const std::uint64_t each_lane = code.private_bytes + 2 * sizeof(std::uint16_t) * code.depth;
  std::uint64_t bytes = code.register_bytes + each_lane * code.kernel->invocations();
  for (const Array& array : code.arrays) {
    if (array.symbol->kind != ir::SymbolKind::shared_array && array.symbol->kind != ir::SymbolKind::tile)
      continue;
    bytes += array.geometry.elements * (size_of(array.symbol->type) + sizeof(Shadow));
  }
  return bytes;
}

void Machine::set_uniform(Operand operand, std::uint64_t bits) {
  visit_width(operand.type,
              [&]<class T>(T) { reference::set_uniform(address(operand), static_cast<T>(bits)); });
}

void Machine::start(const GroupId& group) {
  spend(std::ssize(code_.instructions) + 1);
  group_ = group;
  for (std::size_t axis = 0; axis < 3; ++axis)
    reference::set_uniform(address(code_.group_id[axis]), group[axis]);
  advance_clock();
  clock_.group_start = clock_.last_barrier = clock_.now;
  mask_.reset();
  steps_.reset();
}

void Machine::advance_clock() {
  clock_.now = (clock_.now & ~Clock::strangers) + Clock::tick;
  if (clock_.now < Clock::end) return;
  throw Error(ErrorCode::limit_exceeded, "the reference cannot follow more than 2^39 workgroups and barriers",
              "check the program on a smaller input.");
}

inline void Machine::count_step(const Instruction& instruction) {
  if (const auto lane = steps_.count(mask_.active())) reject_step(instruction, *lane);
}

void Machine::reject_step(const Instruction& instruction, std::uint32_t lane) {
  throw Fault{step_limit(place(site_of(instruction), lane), launch_.options.max_steps)};
}

inline bool Machine::load_quickly(const Instruction& instruction) {
  const Site& site = site_of(instruction);
  const std::byte* const data = storage_[site.array].untracked;
  return site.quick_load != nullptr && data != nullptr &&
         site.quick_load(address(instruction.out), site, data, registers_, mask_.blocks());
}

void Machine::run(const GroupId& group) {
  start(group);
  const Instruction* const first = code_.instructions.data();
  const Instruction* const end = first + code_.instructions.size();
  std::byte* const registers = registers_;
  for (const Instruction* next = first; next != end;) {
    const Instruction& now = *next++;
    if (now.opcode <= Opcode::update) {
      const Instruction& keeper = now.opcode == Opcode::update && mask_.is_full() ? *next++ : now;
      now.routine(registers + keeper.out.at, now, registers, mask_.blocks());
      continue;
    }
    bool go_on = true;
    // clang-format off
    switch (now.opcode) {
      case Opcode::compute: case Opcode::update: break;
      case Opcode::move:
        if (mask_.is_full()) {
          now.routine(registers + now.out.at, now, registers, mask_.blocks());
        } else {
          move(now.out, now.in[0]);
        }
        break;
      case Opcode::check_finite: check_finite(now); break;
      case Opcode::count: count(now); break;
      case Opcode::load: if (!load_quickly(now)) load(now); break;
      case Opcode::store: store(now); break;
      case Opcode::atomic: atomic(now); break;
      case Opcode::fill: fill(now); break;
      case Opcode::collective: collective(now); break;
      case Opcode::barrier: require_everyone(now); advance_clock(); clock_.last_barrier = clock_.now; break;
      case Opcode::enter: require_everyone(now); advance_clock(); clock_.now |= Clock::strangers; break;
      case Opcode::leave: advance_clock(); break;
      case Opcode::assert_: check_assertion(now); break;
      case Opcode::print: print(now); break;
      case Opcode::jump: go_on = false; break;
      case Opcode::jump_unless: go_on = condition(now)[0]; break;
      case Opcode::open: mask_.open(); break;
      case Opcode::choose: go_on = mask_.choose(condition(now)); break;
      case Opcode::otherwise: go_on = mask_.otherwise(); break;
      case Opcode::close: go_on = mask_.close(); break;
      case Opcode::iterate:
        go_on = mask_.iterate(condition(now));
        if (go_on) count_step(now);
        break;
      case Opcode::repeat: spend(next - (first + now.target)); go_on = !mask_.repeat(); break;
      case Opcode::close_loop: go_on = mask_.close_loop(); break;
      case Opcode::break_: mask_.leave(Mask::Exit::broke); go_on = false; break;
      case Opcode::continue_: mask_.leave(Mask::Exit::continued); go_on = false; break;
      case Opcode::return_: mask_.leave(Mask::Exit::returned); go_on = false; break;
    }
    // clang-format on
    if (!go_on) next = first + now.target;
  }
}

void Machine::move(Operand to, Operand from) {
  const Lanes lanes = mask_.active();
  if (!from.uniform() && is_dense(lanes)) {
    std::memmove(address(to, lanes.front()), address(from, lanes.front()), lanes.size() * to.stride);
    return;
  }
  visit_width(to.type, [out = address(to), in = address(from), stride = from.stride, lanes]<class T>(T) {
    for (const std::size_t lane : lanes) std::memmove(out + lane * sizeof(T), in + lane * stride, sizeof(T));
  });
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
    visit_width(input.type, [&]<class T>(T) {
      if (site.op == ir::Op::workgroup_shuffle) {
        for (std::size_t i = 0; i < run.count; ++i) {
          const std::size_t source = first + get<std::uint32_t>(instruction.in[1], first + i) % site.run;
          std::memcpy(run[i], address(input, source), sizeof(T));
        }
        return;
      }
      std::memcpy(run[0], address(input, first), run.count * sizeof(T));
      if (site.op == ir::Op::workgroup_scan) return scan(run, instruction.function);
      reduce(run, instruction.function);
      std::fill_n(reinterpret_cast<T*>(run[0]), run.count, get<T>(instruction.out, first));
    });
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
  if (holds.stride == 0 && holds[0]) return;
  for (const std::uint16_t lane : mask_.active()) {
    if (holds[lane]) continue;
    const Site& site = site_of(instruction);
    throw Fault{failed_assertion(place(site, lane), operands_of(site, lane))};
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
