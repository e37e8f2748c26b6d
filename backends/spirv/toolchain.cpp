#include "backends/spirv/toolchain.h"

#include <spirv-tools/libspirv.hpp>
#include <spirv-tools/optimizer.hpp>

#include "ir/support/messages.h"

namespace kiln::spirv {

namespace {

constexpr spv_target_env environment = SPV_ENV_VULKAN_1_1;

spvtools::MessageConsumer append_to(std::string& log) {
  return [&log](spv_message_level_t, const char*, const spv_position_t&, const char* message) {
    log.append(message).append("\n");
  };
}

}  // namespace

void validate(Words module) {
  std::string log;
  spvtools::SpirvTools tools(environment);
  tools.SetMessageConsumer(append_to(log));
  spvtools::ValidatorOptions options;
  options.SetFriendlyNames(false);
  if (!tools.Validate(module.data(), module.size(), options)) ir::bug("invalid SPIR-V: " + log);
}

std::vector<std::uint32_t> optimize(Words module, bool keeps_variables) {
  std::string log;
  spvtools::Optimizer optimizer(environment);
  optimizer.SetMessageConsumer(append_to(log));
  // The stock list of passes folds and reassociates floats, and kiln's own passes have folded what may be.
  optimizer.RegisterPass(spvtools::CreateBlockMergePass());
  if (!keeps_variables) optimizer.RegisterPass(spvtools::CreateSSARewritePass());
  optimizer.RegisterPass(spvtools::CreateLocalRedundancyEliminationPass())
      .RegisterPass(spvtools::CreateAggressiveDCEPass())
      .RegisterPass(spvtools::CreateCompactIdsPass());
  spvtools::OptimizerOptions options;
  options.set_run_validator(false);
  std::vector<std::uint32_t> optimized;
  if (!optimizer.Run(module.data(), module.size(), &optimized, options)) {
    ir::bug("SPIRV-Tools could not optimise the module: " + log);
  }
  return optimized;
}

std::string disassemble(Words module) {
  std::string log;
  spvtools::SpirvTools tools(environment);
  tools.SetMessageConsumer(append_to(log));
  std::string text;
  if (!tools.Disassemble(module.data(), module.size(), &text,
                         SPV_BINARY_TO_TEXT_OPTION_FRIENDLY_NAMES | SPV_BINARY_TO_TEXT_OPTION_INDENT)) {
    ir::bug("SPIRV-Tools could not disassemble the module: " + log);
  }
  return text;
}

}  // namespace kiln::spirv
