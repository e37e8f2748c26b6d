#include "backends/spirv/toolchain.h"

#include <spirv-tools/libspirv.hpp>
#include <spirv-tools/optimizer.hpp>
#include <spirv_cross/spirv_glsl.hpp>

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

std::vector<std::uint32_t> optimize(Words module) {
  std::string log;
  spvtools::Optimizer optimizer(environment);
  optimizer.SetMessageConsumer(append_to(log));
  // The stock symbolic plan folds and reassociates floats, and kiln's own passes have folded what may be.
  optimizer.RegisterPass(spvtools::CreateBlockMergePass())
      .RegisterPass(spvtools::CreateSSARewritePass())
      .RegisterPass(spvtools::CreateLocalRedundancyEliminationPass())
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

std::string decompile(Words module, const std::string& entry) try {
  spirv_cross::CompilerGLSL compiler(module.data(), module.size());
  compiler.set_entry_point(entry, spv::ExecutionModelGLCompute);
  compiler.set_enabled_interface_variables(compiler.get_active_interface_variables());
  spirv_cross::CompilerGLSL::Options options = compiler.get_common_options();
  options.version = 450;
  options.vulkan_semantics = true;
  compiler.set_common_options(options);
  return compiler.compile();
} catch (const spirv_cross::CompilerError& error) {
  ir::bug(std::string("SPIRV-Cross could not write GLSL: ") + error.what());
}

}  // namespace kiln::spirv
