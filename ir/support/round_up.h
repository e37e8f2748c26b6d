#pragma once

#include <cstdint>

namespace kiln::ir {

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace kiln::ir
