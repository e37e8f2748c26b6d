#pragma once

// What the matrix instructions of a warp and of a warpgroup share.

#include <span>

#include "tests/simulator/decoder.h"

namespace simulator {

template <class T>
using Accumulator = std::array<std::array<T, 8>, 16>;
/// The bits of f16 or bf16 values, by line and depth.
template <std::size_t lines>
using Halves = std::array<std::array<std::uint16_t, 16>, lines>;

/// Adds the product of `left` and each of `rights` to an accumulator, as that card rounds it.
void multiply_halves(std::span<Accumulator<float>> all_sums, const Halves<16>& left,
                     std::span<const Halves<8>> rights, bool is_bfloat, unsigned depth, int capability);

void require_whole_warp(Mask mask);
void take_whole_warp(Decoder& d);
const std::vector<std::string_view>& registers_of(const Operand& operand, std::size_t count);

}  // namespace simulator
