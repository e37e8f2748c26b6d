#include "reference/routines.h"

#include <algorithm>

#include "ir/eval/lane_operations.h"
#include "reference/simd.h"

namespace kiln::reference {

namespace {

using ir::lane_operations::on_lane;

template <class F, class... Args>
KILN_SIMD void once(std::byte* out, const Instruction& instruction, const std::byte* registers,
                    Blocks /*blocks*/) {
  const auto& [a, b, c] = instruction.in;
  const auto value = on_lane<F, Args...>(registers + a.at, registers + b.at, registers + c.at, 0);
  set_uniform(out, value);
}

template <class F, class... Args>
KILN_SIMD void in_blocks(std::byte* out, const Instruction& instruction, const std::byte* registers,
                         Blocks blocks) {
  const auto [a, b, c] = instruction.in;
  std::size_t lane = blocks.first;
  do {
    const std::byte* const x = registers + a.at + lane * a.stride;
    const std::byte* const y = registers + b.at + lane * b.stride;
    const std::byte* const z = registers + c.at + lane * c.stride;
    KILN_INDEPENDENT
    for (std::size_t i = 0; i < block_lanes; ++i) {
      const auto value = on_lane<F, Args...>(x, y, z, i);
      std::memcpy(out + (lane + i) * sizeof value, &value, sizeof value);
    }
    lane += block_lanes;
  } while (lane < blocks.end);
}

struct Simd {
  using Function = Routines;

  template <class F>
  static Function of(F /*lambda*/) {
    return []<class R, class... Args>(R (F::*)(Args...) const) -> Function {
      return {&once<F, Args...>, &in_blocks<F, Args...>};
    }(&F::operator());
  }
};

/// Processors have no SIMD division of integers, and indices are full of it. A quotient that is not whole is
/// at least one part in 2^32 below the next integer, so rounding it to an f64 cannot carry it there.
std::uint32_t quotient(std::uint32_t a, std::uint32_t b) {
  const auto whole = static_cast<std::uint32_t>(static_cast<double>(a) / std::max(b, 1U));
  return b == 0 ? 0 : whole;
}

void portable_once(std::byte* out, const Instruction& instruction, const std::byte* registers,
                   Blocks /*blocks*/) {
  const auto& [a, b, c] = instruction.in;
  instruction.function(out, registers + a.at, registers + b.at, registers + c.at, 1);
  const std::size_t size = size_of(instruction.out.type);
  for (std::size_t i = 1; i < block_lanes; ++i) std::memcpy(out + i * size, out, size);
}

void portable_in_blocks(std::byte* out, const Instruction& instruction, const std::byte* registers,
                        Blocks blocks) {
  const auto& [a, b, c] = instruction.in;
  for (std::size_t lane = blocks.first; lane < blocks.end; lane += block_lanes) {
    instruction.function(out + lane * instruction.out.stride, registers + a.at + lane * a.stride,
                         registers + b.at + lane * b.stride, registers + c.at + lane * c.stride, block_lanes);
  }
}

}  // namespace

Routines routines_for(ir::Op op, DType result, DType operand) {
  if (!has_simd()) return portable_routines();
  Routines routines = ir::lane_operations::choose<Simd>(op, result, operand);
  using T = std::uint32_t;
  if (op == ir::Op::div && operand == u32) {
    routines.varying = Simd::of([](T a, T b) { return quotient(a, b); }).varying;
  } else if (op == ir::Op::rem && operand == u32) {
    routines.varying = Simd::of([](T a, T b) { return (b == 0 ? 0 : a) - quotient(a, b) * b; }).varying;
  }
  return routines;
}

Routines portable_routines() { return {portable_once, portable_in_blocks}; }

}  // namespace kiln::reference
