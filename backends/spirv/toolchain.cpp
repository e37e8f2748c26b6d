#include "backends/spirv/toolchain.h"

#include <memory>

#include <spirv_cross/spirv_cross_c.h>
#include <spirv-tools/libspirv.hpp>
#include <spirv-tools/optimizer.hpp>

#include "ir/messages.h"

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
  // The stock recipe folds and reassociates floats, and kiln's own passes have folded what may be.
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

std::string decompile(Words module, const std::string& entry) {
  spvc_context context = nullptr;
  if (spvc_context_create(&context) != SPVC_SUCCESS) throw std::bad_alloc();
  const std::unique_ptr<spvc_context_s, decltype(&spvc_context_destroy)> owner(context, spvc_context_destroy);
  const auto check = [&](spvc_result result) {
    if (result == SPVC_SUCCESS) return;
    ir::bug(std::string("SPIRV-Cross could not write GLSL: ") + spvc_context_get_last_error_string(context));
  };

  spvc_parsed_ir parsed = nullptr;
  check(spvc_context_parse_spirv(context, module.data(), module.size(), &parsed));
  spvc_compiler compiler = nullptr;
  check(spvc_context_create_compiler(context, SPVC_BACKEND_GLSL, parsed, SPVC_CAPTURE_MODE_TAKE_OWNERSHIP,
                                     &compiler));
  check(spvc_compiler_set_entry_point(compiler, entry.c_str(), SpvExecutionModelGLCompute));
  spvc_set used = nullptr;
  check(spvc_compiler_get_active_interface_variables(compiler, &used));
  check(spvc_compiler_set_enabled_interface_variables(compiler, used));

  spvc_compiler_options options = nullptr;
  check(spvc_compiler_create_compiler_options(compiler, &options));
  check(spvc_compiler_options_set_uint(options, SPVC_COMPILER_OPTION_GLSL_VERSION, 450));
  check(spvc_compiler_options_set_bool(options, SPVC_COMPILER_OPTION_GLSL_VULKAN_SEMANTICS, SPVC_TRUE));
  check(spvc_compiler_install_compiler_options(compiler, options));
  const char* source = nullptr;
  check(spvc_compiler_compile(compiler, &source));
  return source;
}

}  // namespace kiln::spirv
