#pragma once

// A binary module as a list that can be edited, for what MLIR cannot write.

#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/spirv/toolchain.h"

namespace kiln::spirv {

using Operands = std::vector<std::uint32_t>;

struct Instruction {
  std::uint32_t opcode;
  Operands operands;
};

struct Listing {
  explicit Listing(Words module);

  std::uint32_t new_id();
  std::vector<Instruction>::iterator first(std::uint32_t opcode);
  std::vector<std::uint32_t> words() const;

  std::vector<std::uint32_t> header;
  std::vector<Instruction> instructions;
};

/// `before`, and then a string.
Operands with_string(Operands before, std::string_view text);

}  // namespace kiln::spirv
