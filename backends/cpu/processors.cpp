#include "backends/cpu/processors.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <kiln/error.h>

namespace kiln::cpu {

using codegen::Compare;
using codegen::LlvmBuilder;
using codegen::Machine;
using codegen::Value;

namespace {

/// Where a processor tells what it has: `cpuid`'s leaves and registers; the state that the system saves; and
/// on Arm the words that Linux gives a process.
enum Word : std::uint8_t {
  ecx1,
  ebx7,
  ecx7,
  edx7,
  eax7_1,
  edx7_1,
  ecx_extended,
  xcr0,
  hwcap,
  hwcap2,
  word_count
};

struct Flag {
  const char* feature;  ///< As LLVM names it.
  Word word;
  int bit;
};

// Only what LLVM may use for a kernel. A processor's name implies more, which a virtual machine may hide.
// clang-format off
constexpr auto flags = std::to_array<Flag>({
    {"sse3", ecx1, 0},    {"ssse3", ecx1, 9},    {"fma", ecx1, 12},    {"sse4.1", ecx1, 19},
    {"sse4.2", ecx1, 20},    {"movbe", ecx1, 22},    {"popcnt", ecx1, 23},    {"avx", ecx1, 28},
    {"f16c", ecx1, 29},
    {"bmi", ebx7, 3},    {"avx2", ebx7, 5},    {"bmi2", ebx7, 8},    {"avx512f", ebx7, 16},
    {"avx512dq", ebx7, 17},    {"avx512ifma", ebx7, 21},    {"avx512cd", ebx7, 28},
    {"avx512bw", ebx7, 30},    {"avx512vl", ebx7, 31},
    {"avx512vbmi", ecx7, 1},    {"avx512vbmi2", ecx7, 6},    {"gfni", ecx7, 8},
    {"avx512vnni", ecx7, 11},    {"avx512bitalg", ecx7, 12},    {"avx512vpopcntdq", ecx7, 14},
    {"avx512fp16", edx7, 23},
    {"avxvnni", eax7_1, 4},    {"avx512bf16", eax7_1, 5},    {"avxifma", eax7_1, 23},
    {"avxvnniint8", edx7_1, 4},    {"avxneconvert", edx7_1, 5},    {"avxvnniint16", edx7_1, 10},
    {"avx10.2", edx7_1, 19},    {"egpr", edx7_1, 21},
    {"lzcnt", ecx_extended, 5},    {"sse4a", ecx_extended, 6},    {"xop", ecx_extended, 11},
    {"fma4", ecx_extended, 16},    {"tbm", ecx_extended, 21},
    {"avx", xcr0, 1},    {"avx", xcr0, 2},    {"avx512f", xcr0, 5},    {"avx512f", xcr0, 6},
    {"avx512f", xcr0, 7},    {"egpr", xcr0, 19},
    {"lse", hwcap, 8},    {"fullfp16", hwcap, 10},    {"rcpc", hwcap, 15},    {"sha3", hwcap, 17},
    {"dotprod", hwcap, 20},    {"sve", hwcap, 22},
    {"sve2", hwcap2, 1},    {"i8mm", hwcap2, 13},    {"bf16", hwcap2, 14},
});
// clang-format on

using Words = std::array<Value, word_count>;

std::ptrdiff_t demands_of(const Machine& machine) {
  return std::ranges::count_if(flags, [&](const Flag& flag) { return machine.has(flag.feature); });
}

Words ask_x86(LlvmBuilder& b) {
  const codegen::Type word = b.integer(32);
  const auto cpuid = [&](std::uint32_t leaf, std::uint32_t part) {
    return b.assembly("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", word, 4,
                      {b.constant(leaf), b.constant(part)}, true);
  };
  // Past the last leaf, a processor answers for another.
  const Value has_7 = b.compare(Compare::uge, cpuid(0, 0)[0], b.constant(7U));
  const auto of_7 = [&](Value answer) { return b.select(has_7, answer, b.zero(word)); };
  const std::vector<Value> seven = cpuid(7, 0);
  const std::vector<Value> seven_more = cpuid(7, 1);
  Words words = {cpuid(1, 0)[2],      of_7(seven[1]),      of_7(seven[2]),          of_7(seven[3]),
                 of_7(seven_more[0]), of_7(seven_more[3]), cpuid(0x8000'0001, 0)[2]};
  constexpr std::uint32_t has_xgetbv = 1U << 27;
  const Value tells_state = b.bit_and(words[ecx1], b.constant(has_xgetbv));
  words[xcr0] = b.choose(
      b.compare(Compare::ne, tells_state, b.zero(word)),
      [&] { return b.assembly("xgetbv", "={ax},={dx},{cx}", word, 2, {b.zero(word)}, true)[0]; },
      [&] { return b.zero(word); });
  return words;
}

Words ask_arm(LlvmBuilder& b) {
  constexpr std::uint64_t at_hwcap = 16;
  constexpr std::uint64_t at_hwcap2 = 26;
  Words words;
  words[hwcap] = b.resize(b.call_library("getauxval", {b.constant(at_hwcap)}), b.integer(32));
  words[hwcap2] = b.resize(b.call_library("getauxval", {b.constant(at_hwcap2)}), b.integer(32));
  return words;
}

}  // namespace

std::vector<Machine> machines_named(const std::string& list) {
  std::vector<Machine> machines;
  for (const auto name : std::views::split(list, ',')) {
    if (name.empty())
      throw Error(ErrorCode::usage, "the list of processors `" + list + "` has a gap",
                  "put one comma between names.");
    machines.push_back(Machine::host(std::string(name.begin(), name.end())));
    if (machines.back().has("sse2") == machines.front().has("sse2")) continue;
    throw Error(ErrorCode::usage, "the processors `" + list + "` are not all of one architecture",
                "export once for x86 and once for Arm.");
  }
  if (machines.empty()) machines.push_back(Machine::host());
  std::ranges::sort(machines, std::greater(),
                    [](const Machine& each) { return std::pair(demands_of(each), each.processor()); });
  return machines;
}

Value find_runnable(LlvmBuilder& builder, const std::vector<Machine>& machines) {
  const Words words = machines.front().has("sse2") ? ask_x86(builder) : ask_arm(builder);
  auto position = static_cast<std::uint32_t>(machines.size());
  Value found = builder.constant(position);
  while (position-- > 0) {
    Value missing = builder.constant(0U);
    for (const Flag& flag : flags) {
      if (!words.at(flag.word) || !machines[position].has(flag.feature)) continue;
      const Value bit = builder.constant(1U << flag.bit);
      missing = builder.bit_or(missing, builder.bit_and(bit, builder.bit_not(words.at(flag.word))));
    }
    const Value runs = builder.compare(Compare::eq, missing, builder.constant(0U));
    found = builder.select(runs, builder.constant(position), found);
  }
  return found;
}

}  // namespace kiln::cpu
