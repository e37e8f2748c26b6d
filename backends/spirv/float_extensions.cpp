#include "backends/spirv/float_extensions.h"

#include <algorithm>
#include <map>

#include <spirv_cross/GLSL.std.450.h>
#include <spirv_cross/spirv.h>

#include "backends/spirv/instructions.h"

namespace kiln::spirv {

namespace {

constexpr std::uint32_t op_fma = 4427;
constexpr std::uint32_t fast_math_default = 6028;
constexpr std::uint32_t controls2_capability = 6029;
constexpr std::uint32_t fma_capability = 6030;

void declare(std::vector<Instruction>& all, std::uint32_t capability, std::string_view extension) {
  const auto past_capabilities =
      std::ranges::find_if(all, [](const Instruction& each) { return each.opcode != SpvOpCapability; });
  all.insert(past_capabilities,
             {{SpvOpCapability, {capability}}, {SpvOpExtension, with_string({}, extension)}});
}

}  // namespace

std::vector<std::uint32_t> use_float_extensions(Words module, const Profile& profile) {
  Listing listing(module);
  std::vector<Instruction>& all = listing.instructions;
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
    const std::uint32_t no_flags = listing.new_id();
    all.insert(word + 1, {SpvOpConstant, {word->operands[0], no_flags, 0}});
    std::erase_if(all, is_older);
    const std::uint32_t entry = listing.first(SpvOpEntryPoint)->operands[1];
    for (const auto& [type, width] : widths)
      all.insert(listing.first(SpvOpExecutionMode),
                 {SpvOpExecutionModeId, {entry, fast_math_default, type, no_flags}});
    declare(all, controls2_capability, "SPV_KHR_float_controls2");
  }

  return listing.words();
}

}  // namespace kiln::spirv
