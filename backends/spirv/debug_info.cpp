#include "backends/spirv/debug_info.h"

#include <algorithm>
#include <set>

#define SPV_ENABLE_UTILITY_CODE
#include <spirv_cross/spirv.hpp>

#include "backends/spirv/instructions.h"

namespace kiln::spirv {

std::vector<std::uint32_t> DebugInfo::resolve(Words module, const SourceLines& lines) const {
  Listing listing(module);
  std::vector<Instruction> strings, labels, rest;
  std::map<std::string, std::uint32_t> files;
  std::map<std::uint32_t, const Global*> named;
  std::map<std::uint32_t, std::uint32_t> pointees;
  std::set<std::uint32_t> structs;
  const auto label = [&](Operands subject, std::string_view name) {
    constexpr std::size_t longest = 200;
    labels.push_back({subject.size() == 1 ? spv::OpName : spv::OpMemberName,
                      with_string(std::move(subject), name.substr(0, longest))});
  };
  const auto label_global = [&](std::uint32_t variable, std::uint32_t type, const Global& global) {
    label({variable}, global.name);
    if (global.block.empty() || !structs.insert(type).second) return;
    label({type}, global.block);
    for (std::uint32_t i = 0; i < global.members.size(); ++i) label({type, i}, global.members[i]);
  };
  Operands line;           // That is in force in this block.
  std::uint32_t name = 0;  // For the next instruction.
  bool in_block = false;
  for (Instruction& each : listing.instructions) {
    const Operands& operands = each.operands;
    if (each.opcode == spv::OpString) continue;
    if (each.opcode == spv::OpExtension && operands == with_string({}, "SPV_KHR_non_semantic_info")) continue;
    if (each.opcode == spv::OpName) {
      const auto global = globals.find(reinterpret_cast<const char*>(&operands[1]));
      if (global != globals.end()) named.emplace(operands[0], &global->second);
      continue;
    }
    if (each.opcode == spv::OpLine) {
      const ir::Span where = places.at(operands[1]);
      name = operands[2];
      if (!in_block || where.line == 0) continue;
      const auto [file, is_new] = files.try_emplace(lines.file(where));
      if (is_new)
        strings.push_back({spv::OpString, with_string({file->second = listing.new_id()}, file->first)});
      if (line != Operands{file->second, where.line, 0})
        rest.push_back({spv::OpLine, line = {file->second, where.line, 0}});
      continue;
    }
    bool has_result = false;
    bool has_type = false;
    spv::HasResultAndType(static_cast<spv::Op>(each.opcode), &has_result, &has_type);
    if (has_result && name != 0) label({operands[has_type ? 1 : 0]}, names.at(name));
    name = 0;
    if (each.opcode == spv::OpTypePointer) pointees.emplace(operands[0], operands[2]);
    if (each.opcode == spv::OpVariable && named.contains(operands[1]))
      label_global(operands[1], pointees.at(operands[0]), *named.at(operands[1]));
    if (each.opcode == spv::OpLabel) line = {};
    // No line may follow a block's merge instruction or its branch.
    in_block = each.opcode == spv::OpLabel ||
               (in_block && (each.opcode < spv::OpLoopMerge || each.opcode > spv::OpUnreachable));
    rest.push_back(std::move(each));
  }
  const auto past_modes = std::ranges::find_if(rest.rbegin(), rest.rend(), [](const Instruction& each) {
                            return each.opcode == spv::OpExecutionMode;
                          }).base();
  strings.insert(strings.end(), labels.begin(), labels.end());
  rest.insert(past_modes, strings.begin(), strings.end());
  listing.instructions = std::move(rest);
  return listing.words();
}

}  // namespace kiln::spirv
