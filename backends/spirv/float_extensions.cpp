#include "backends/spirv/float_extensions.h"

#include <algorithm>
#include <cstring>
#include <map>

#include <spirv_cross/GLSL.std.450.h>
#include <spirv_cross/spirv.h>

namespace kiln::spirv {

namespace {

using Operands = std::vector<std::uint32_t>;

constexpr std::size_t header_words = 5;
constexpr std::size_t id_bound = 3;

constexpr std::uint32_t op_fma = 4427;
constexpr std::uint32_t fast_math_default = 6028;
constexpr std::uint32_t controls2_capability = 6029;
constexpr std::uint32_t fma_capability = 6030;

struct Instruction {
  std::uint32_t opcode;
  Operands operands;
};
using Instructions = std::vector<Instruction>;

Instructions split(Words module) {
  Instructions instructions;
  for (Words rest = module.subspan(header_words); !rest.empty(); rest = rest.subspan(rest[0] >> 16))
    instructions.push_back({rest[0] & 0xffff, {rest.begin() + 1, rest.begin() + (rest[0] >> 16)}});
  return instructions;
}

Instructions::iterator first(Instructions& all, std::uint32_t opcode) {
  return std::ranges::find(all, opcode, &Instruction::opcode);
}

void declare(Instructions& all, std::uint32_t capability, std::string_view extension) {
  Operands name(extension.size() / 4 + 1);
  std::memcpy(name.data(), extension.data(), extension.size());
  const auto past_capabilities =
      std::ranges::find_if(all, [](const Instruction& each) { return each.opcode != SpvOpCapability; });
  all.insert(past_capabilities, {{SpvOpCapability, {capability}}, {SpvOpExtension, name}});
}

}  // namespace

std::vector<std::uint32_t> use_float_extensions(Words module, const Profile& profile) {
  std::vector<std::uint32_t> words(module.begin(), module.begin() + header_words);
  Instructions all = split(module);
  std::map<std::uint32_t, int> widths;  // Of the float types.
  bool has_fma = false;
  for (auto& [opcode, operands] : all) {
    if (opcode == SpvOpTypeFloat) widths.emplace(operands[0], operands[1]);
    if (opcode != SpvOpExtInst || operands[3] != GLSLstd450Fma ||
        !profile.exact_fma.contains(widths.at(operands[0])))
      continue;
    opcode = op_fma;
    operands.erase(operands.begin() + 2, operands.begin() + 4);
    has_fma = true;
  }
  if (has_fma) declare(all, fma_capability, "SPV_KHR_fma");

  // A default with no flags takes the place of the two older ways to forbid fast math, and excludes them.
  const auto is_older = [](const Instruction& each) {
    return (each.opcode == SpvOpDecorate && each.operands[1] == SpvDecorationNoContraction) ||
           (each.opcode == SpvOpExecutionMode &&
            each.operands[1] == SpvExecutionModeSignedZeroInfNanPreserve);
  };
  const auto word = std::ranges::find_if(
      all, [](const Instruction& each) { return each.opcode == SpvOpTypeInt && each.operands[1] == 32; });
  if (profile.float_controls2 && !widths.empty() && word != all.end()) {
    const std::uint32_t no_flags = words[id_bound]++;
    all.insert(word + 1, {SpvOpConstant, {word->operands[0], no_flags, 0}});
    std::erase_if(all, is_older);
    const std::uint32_t entry = first(all, SpvOpEntryPoint)->operands[1];
    for (const auto& [type, width] : widths)
      all.insert(first(all, SpvOpExecutionMode),
                 {SpvOpExecutionModeId, {entry, fast_math_default, type, no_flags}});
    declare(all, controls2_capability, "SPV_KHR_float_controls2");
  }

  for (const auto& [opcode, operands] : all) {
    words.push_back(static_cast<std::uint32_t>(operands.size() + 1) << 16 | opcode);
    words.insert(words.end(), operands.begin(), operands.end());
  }
  return words;
}

}  // namespace kiln::spirv
