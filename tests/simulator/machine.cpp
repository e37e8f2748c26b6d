#include "tests/simulator/machine.h"

#include <algorithm>
#include <cfenv>
#include <limits>

namespace simulator {

namespace {

/// For one block. It stands for the driver's watchdog, so that a loop without an end fails a test.
constexpr std::uint64_t max_jumps = 100'000'000;

Lanes in_every_lane(std::uint64_t value) {
  Lanes lanes;
  lanes.fill(value);
  return lanes;
}

class Machine {
 public:
  Machine(const Kernel& kernel, const Launch& launch, GlobalMemory& global)
      : kernel_(kernel),
        launch_(launch),
        block_{
            launch.capability,  global,       {kernel.shared, launch.dynamic_shared_bytes}, {kernel.local, 0},
            {kernel.params, 0}, launch.params} {
    const unsigned threads = launch.threads[0] * launch.threads[1] * launch.threads[2];
    block_.shared.resize(block_.shared_layout.bytes());
    block_.writers.resize(block_.shared.size());
    block_.local.resize(block_.local_layout.bytes() * threads, static_cast<std::byte>(junk & 0xff));
    // Without a barrier each warp runs to its end, and leaves its registers to the next.
    const bool has_barrier = std::ranges::count(kernel.code, Flow::barrier, &Instruction::flow) > 0;
    for (unsigned first = 0; first < threads; first += warp_size) {
      if (first == 0 || has_barrier) files_.push_back(new_registers());
      const Mask lanes = whole_warp >> (warp_size - std::min(threads - first, warp_size));
      warps_.push_back({&block_, files_.back().data(), first, lanes});
    }
  }

  void run() {
    try {
      for (id_[2] = 0; id_[2] < launch_.grid[2]; ++id_[2]) {
        for (id_[1] = 0; id_[1] < launch_.grid[1]; ++id_[1]) {
          for (id_[0] = 0; id_[0] < launch_.grid[0]; ++id_[0]) run_block();
        }
      }
    } catch (const Fault& fault) {
      throw Fault(fault.status, std::string(fault.what()) + ", at line " +
                                    std::to_string(kernel_.code[position_].line) + " in " + kernel_.name +
                                    ", block (" + std::to_string(id_[0]) + ", " + std::to_string(id_[1]) +
                                    ", " + std::to_string(id_[2]) + ")");
    }
  }

 private:
  std::vector<Lanes> new_registers() const {
    std::vector<Lanes> file(kernel_.slots, in_every_lane(junk));
    for (const auto& [slot, kind, value] : kernel_.inputs) {
      if (kind == Input::Kind::constant) file[slot].fill(value);
      if (kind == Input::Kind::ntid) file[slot].fill(launch_.threads[value]);
      if (kind == Input::Kind::nctaid) file[slot].fill(launch_.grid[value]);
      if (kind == Input::Kind::laneid)
        for_lanes(whole_warp, [&, at = slot](unsigned lane) { file[at][lane] = lane; });
    }
    return file;
  }

  void start(Warp& warp) const {
    warp.positions = {};
    warp.alive = warp.threads;
    warp.products = {};
    for (Copies& copies : warp.copies) copies.in_flight.clear();
    for (const Input& input : kernel_.inputs) {
      Lanes& lanes = warp.registers[input.slot];
      if (input.kind == Input::Kind::ctaid) lanes.fill(id_[input.value]);
      if (input.kind != Input::Kind::tid) continue;
      const Dim3& size = launch_.threads;
      const unsigned stride = Dim3{1, size[0], size[0] * size[1]}[input.value];
      for_lanes(warp.threads, [&](unsigned lane) {
        lanes[lane] = (warp.first_thread + lane) / stride % size[input.value];
      });
    }
  }

  void run_block() {
    jumps_ = 0;
    block_.started = block_.synchronized = ++block_.now;
    for (bool is_first = true; is_first || pass_barrier(); is_first = false) {
      for (Warp& warp : warps_) {
        if (is_first) start(warp);
        run_warp(warp);
      }
      // Warps run in no promised order: this one changes, with a period that few loops share.
      if (++turns_ % 5 < 3) std::ranges::reverse(warps_);
    }
  }

  /// Returns false if every thread has ended.
  bool pass_barrier() {
    const auto waiting = std::ranges::find_if(warps_, [](const Warp& warp) { return warp.alive != 0; });
    if (waiting == warps_.end()) return false;
    position_ = waiting->positions[static_cast<unsigned>(std::countr_zero(waiting->alive))];
    for (Warp& warp : warps_) {
      if (warp.alive != warp.threads) fail("some threads have ended while others wait at a barrier");
      if (lanes_at(warp, warp.alive, position_) != warp.alive) fail("threads wait at different barriers");
      warp.positions.fill(position_ + 1);
      warp.at_barrier = 0;
    }
    block_.synchronized = ++block_.now;
    return true;
  }

  static Mask lanes_at(const Warp& warp, Mask among, std::uint32_t position) {
    Mask found = 0;
    for_lanes(among, [&](unsigned lane) { found |= Mask{warp.positions[lane] == position} << lane; });
    return found;
  }

  static std::uint32_t earliest(const Warp& warp, Mask among) {
    std::uint32_t position = std::numeric_limits<std::uint32_t>::max();
    for_lanes(among, [&](unsigned lane) { position = std::min(position, warp.positions[lane]); });
    return position;
  }

  static void move(Warp& warp, Mask lanes, std::uint32_t position) {
    for_lanes(lanes, [&](unsigned lane) { warp.positions[lane] = position; });
  }

  /// Until each of its threads has ended or is at a barrier. Those that are furthest behind go first, so that
  /// threads which a branch has parted meet again.
  void run_warp(Warp& warp) {
    while (true) {
      if (const Mask ready = warp.alive & ~warp.at_barrier & ~warp.gathering) {
        position_ = earliest(warp, ready);
        const Mask active = lanes_at(warp, ready, position_);
        run_together(warp, active, earliest(warp, ready & ~active));
      } else if (warp.gathering != 0) {
        release_gathered(warp);
      } else {
        return;
      }
    }
  }

  /// Until they part, wait, or reach `others`.
  void run_together(Warp& warp, Mask active, std::uint32_t others) {
    while (position_ < others) {
      const Instruction& in = kernel_.code[position_];
      const Mask mask = in.guard == 0 ? active : active & guarded(in, warp);
      if (mask == 0 || in.flow == Flow::next || has_gathered(in, warp, mask)) {
        if (mask != 0) in.action(in, warp, mask);
        ++position_;
        continue;
      }
      if (++jumps_ > max_jumps) throw Fault(Status::launch_timeout, "the kernel does not end");
      if (in.flow != Flow::branch || mask != active) {
        move(warp, active & ~mask, position_ + 1);
        return leave(in, warp, mask);
      }
      position_ = in.target;
    }
    move(warp, active, position_);
  }

  static bool has_gathered(const Instruction& in, const Warp& warp, Mask mask) {
    const auto names_all = [](std::uint64_t members) { return static_cast<Mask>(members) == whole_warp; };
    return in.flow == Flow::gather && mask == whole_warp &&
           std::ranges::all_of(warp.registers[in.slots[0]], names_all);
  }

  static Mask guarded(const Instruction& in, const Warp& warp) {
    const Lanes& guard = warp.registers[in.guard];
    Mask holds = 0;
    for (unsigned lane = 0; lane < warp_size; ++lane) holds |= Mask{guard[lane] != 0} << lane;
    return in.guard_is_negated ? ~holds : holds;
  }

  void leave(const Instruction& in, Warp& warp, Mask mask) const {
    move(warp, mask, in.flow == Flow::branch ? in.target : position_);
    if (in.flow == Flow::exit) warp.alive &= ~mask;
    if (in.flow == Flow::barrier) warp.at_barrier |= mask;
    if (in.flow == Flow::gather) warp.gathering |= mask;
    if (in.flow != Flow::table) return;
    const std::vector<std::uint32_t>& table = kernel_.tables[in.target];
    for_lanes(mask, [&](unsigned lane) {
      const auto index = static_cast<std::uint32_t>(warp.registers[in.slots[0]][lane]);
      if (index >= table.size()) fail("a branch's index is past its table");
      warp.positions[lane] = table[index];
    });
  }

  /// Lets one set of threads that name each other go on. It waits for none that has ended.
  void release_gathered(Warp& warp) {
    for (Mask left = warp.gathering; left != 0; left &= left - 1) {
      const auto lane = static_cast<unsigned>(std::countr_zero(left));
      position_ = warp.positions[lane];
      const Instruction& in = kernel_.code[position_];
      const Lanes& members = warp.registers[in.slots[0]];
      const Mask named = static_cast<Mask>(members[lane]) & warp.alive;
      if ((named >> lane & 1) == 0) fail("a thread is not in its own member mask");
      if (lanes_at(warp, named & warp.gathering, position_) != named) continue;
      for_lanes(named, [&](unsigned other) {
        if (static_cast<Mask>(members[other] ^ members[lane]) != 0)
          fail("threads differ in their member masks");
      });
      in.action(in, warp, named);
      move(warp, named, position_ + 1);
      warp.gathering &= ~named;
      return;
    }
    fail("a thread in the member mask never arrives");
  }

  const Kernel& kernel_;
  const Launch& launch_;
  Block block_;
  std::vector<std::vector<Lanes>> files_;
  std::vector<Warp> warps_;
  Dim3 id_ = {};
  std::uint32_t position_ = 0;
  std::uint64_t jumps_ = 0;
  std::uint64_t turns_ = 0;
};

}  // namespace

Layout::Layout(const std::vector<Variable>& variables, std::size_t dynamic_bytes) {
  for (const Variable& variable : variables) {
    if (variable.is_dynamic) dynamic_address_ = starts_.size() << variable_shift;
    starts_.push_back(starts_.back() + (variable.is_dynamic ? dynamic_bytes : variable.bytes));
  }
}

void run(const Kernel& kernel, const Launch& launch, GlobalMemory& global) {
  // A card knows nothing of the host's floating-point mode.
  struct DefaultMode {
    std::fenv_t saved = {};
    DefaultMode() {
      std::fegetenv(&saved);
      std::fesetenv(FE_DFL_ENV);
    }
    DefaultMode(const DefaultMode&) = delete;
    DefaultMode& operator=(const DefaultMode&) = delete;
    ~DefaultMode() { std::fesetenv(&saved); }
  } const mode;
  Machine(kernel, launch, global).run();
}

}  // namespace simulator
