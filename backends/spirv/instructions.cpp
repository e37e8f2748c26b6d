#include "backends/spirv/instructions.h"

#include <algorithm>
#include <cstring>

namespace kiln::spirv {

constexpr std::size_t header_words = 5;
constexpr std::size_t id_bound = 3;

Listing::Listing(Words module) : header(module.begin(), module.begin() + header_words) {
  for (Words rest = module.subspan(header_words); !rest.empty(); rest = rest.subspan(rest[0] >> 16))
    instructions.push_back({rest[0] & 0xffff, {rest.begin() + 1, rest.begin() + (rest[0] >> 16)}});
}

std::uint32_t Listing::new_id() { return header[id_bound]++; }

std::vector<Instruction>::iterator Listing::first(std::uint32_t opcode) {
  return std::ranges::find(instructions, opcode, &Instruction::opcode);
}

std::vector<std::uint32_t> Listing::words() const {
  std::vector<std::uint32_t> all = header;
  for (const auto& [opcode, operands] : instructions) {
    all.push_back(static_cast<std::uint32_t>(operands.size() + 1) << 16 | opcode);
    all.insert(all.end(), operands.begin(), operands.end());
  }
  return all;
}

Operands with_string(Operands before, std::string_view text) {
  const std::size_t start = before.size();
  before.resize(start + text.size() / 4 + 1);
  std::memcpy(&before[start], text.data(), text.size());
  return before;
}

}  // namespace kiln::spirv
