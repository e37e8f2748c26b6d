#include "backends/spirv/excerpt.h"

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include <spirv-tools/libspirv.h>
#include <spirv_cross/spirv.h>

#include "backends/spirv/instructions.h"
#include "ir/support/messages.h"

namespace kiln::spirv {

namespace {

constexpr std::uint32_t header_words = 5;

/// The module with stand-ins for cooperative matrices, which an older SPIRV-Tools cannot parse. Each has the
/// length and the ids of what it replaces. `matrices` gets their types.
std::vector<std::uint32_t> parsable(Words module,
                                    std::unordered_map<std::uint32_t, std::uint32_t>& matrices) {
  constexpr std::uint32_t capability = 6022, type = 4456, load = 4457, store = 4458, multiply_add = 4459;
  Listing listing(module);
  for (auto& [opcode, operands] : listing.instructions) {
    if (opcode == SpvOpCapability && operands[0] == capability) operands[0] = SpvCapabilityShader;
    if (opcode == type) matrices.emplace(operands[0], operands[0]);
    if (opcode == SpvOpTypePointer && matrices.contains(operands[2]))
      matrices.emplace(operands[0], operands[2]);
    if (opcode == type) opcode = SpvOpTypeStruct;
    if (opcode == store) opcode = SpvOpGroupDecorate;
    if (opcode == load || opcode == multiply_add) opcode = SpvOpCompositeConstruct;
  }
  return listing.words();
}

/// Finds the entry points that each instruction is there for.
class ModuleIndex {
 public:
  explicit ModuleIndex(Words words) {
    const std::vector<std::uint32_t> module = parsable(words, matrices_);
    const std::unique_ptr<spv_context_t, decltype(&spvContextDestroy)> context(
        spvContextCreate(SPV_ENV_VULKAN_1_1), spvContextDestroy);
    const auto visit = [](void* self, const spv_parsed_instruction_t* instruction) {
      static_cast<ModuleIndex*>(self)->note(*instruction);
      return SPV_SUCCESS;
    };
    if (spvBinaryParse(context.get(), this, module.data(), module.size(), nullptr, visit, nullptr) !=
        SPV_SUCCESS)
      ir::bug("SPIRV-Tools could not read the module back");
  }

  std::map<std::string, Excerpt> excerpts() const {
    std::map<std::uint32_t, Excerpt> by_function;
    for (const auto& [function, name] : names_) by_function[function] = {0, header_words};
    for (const Instruction& each : instructions_) {
      const auto add_to = [&](Excerpt& excerpt) {
        if (excerpt[excerpt.size() - 2] + excerpt.back() != each.first)
          excerpt.insert(excerpt.end(), {each.first, 0});
        excerpt.back() += each.count;
      };
      const auto users = users_.find(each.subject);
      if (users != users_.end() && !users->second.contains(everyone)) {
        for (const std::uint32_t function : users->second) add_to(by_function.at(function));
      } else {
        for (auto& [function, excerpt] : by_function) add_to(excerpt);
      }
    }
    std::map<std::string, Excerpt> by_name;
    for (auto& [function, excerpt] : by_function) by_name.emplace(names_.at(function), std::move(excerpt));
    return by_name;
  }

 private:
  /// No id is 0.
  static constexpr std::uint32_t everyone = 0;

  struct Instruction {
    std::uint32_t first;
    std::uint32_t count;
    std::uint32_t subject;  ///< The id that it is needed for, or 0.
  };

  void note(const spv_parsed_instruction_t& instruction) {
    const std::uint32_t* words = instruction.words;
    std::uint32_t subject = 0;
    switch (instruction.opcode) {
      case SpvOpEntryPoint:
        subject = words[2];
        names_[subject] = reinterpret_cast<const char*>(&words[3]);
        // It lists its built-in variables, whether or not its code still reads them.
        for (std::uint16_t i = 3; i < instruction.num_operands; ++i)
          use(words[instruction.operands[i].offset], subject);
        break;
      case SpvOpExecutionMode:
      case SpvOpName:
      case SpvOpDecorate: subject = words[1]; break;
      case SpvOpConstant:
      case SpvOpVariable:
        subject = instruction.result_id;
        values_.insert(subject);
        break;
      case SpvOpFunction: function_ = instruction.result_id; break;
      default: break;
    }
    if (matrices_.contains(instruction.result_id)) values_.insert(subject = instruction.result_id);
    if (function_ != 0) {
      subject = function_;
      if (instruction.result_id != 0) use(instruction.result_id, function_);
    }
    // An array's type, for one, needs the constant that is its length.
    const bool points_to_matrix = instruction.opcode == SpvOpTypePointer && matrices_.contains(subject);
    if (function_ != 0 || (instruction.result_id != 0 && !points_to_matrix)) {
      for (const spv_parsed_operand_t& operand : std::span(instruction.operands, instruction.num_operands)) {
        const bool is_use = operand.type >= SPV_OPERAND_TYPE_ID &&
                            operand.type <= SPV_OPERAND_TYPE_SCOPE_ID &&
                            operand.type != SPV_OPERAND_TYPE_RESULT_ID;
        if (is_use && values_.contains(words[operand.offset]))
          use(words[operand.offset], function_ != 0 ? function_ : everyone);
      }
    }
    if (instruction.opcode == SpvOpFunctionEnd) function_ = 0;
    instructions_.push_back({next_word_, instruction.num_words, subject});
    next_word_ += instruction.num_words;
  }

  void use(std::uint32_t id, std::uint32_t function) {
    users_[id].insert(function);
    if (const auto matrix = matrices_.find(id); matrix != matrices_.end())
      users_[matrix->second].insert(function);
  }

  std::vector<Instruction> instructions_;
  std::map<std::uint32_t, std::string> names_;  ///< By function.
  std::unordered_set<std::uint32_t> values_;    ///< Variables and constants.
  /// The functions that use each of those, or the one that defines each other id. Types are everyone's.
  std::unordered_map<std::uint32_t, std::unordered_set<std::uint32_t>> users_;
  /// But not these, which would ask full subgroups of every kernel: the matrix that each is, or points to.
  std::unordered_map<std::uint32_t, std::uint32_t> matrices_;
  std::uint32_t function_ = 0;
  std::uint32_t next_word_ = header_words;
};

}  // namespace

std::map<std::string, Excerpt> excerpts_of(Words module) { return ModuleIndex(module).excerpts(); }

std::vector<std::uint32_t> copy_excerpt(Words module, const Excerpt& excerpt) {
  std::vector<std::uint32_t> words;
  for (std::size_t i = 0; i < excerpt.size(); i += 2) {
    const Words stretch = module.subspan(excerpt[i], excerpt[i + 1]);
    words.insert(words.end(), stretch.begin(), stretch.end());
  }
  return words;
}

}  // namespace kiln::spirv
