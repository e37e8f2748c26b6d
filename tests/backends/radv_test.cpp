// AMD's real compiler, in Debian's RADV, which compiles for a card that is absent and runs nothing.

#include <cstdlib>
#include <filesystem>
#include <map>
#include <regex>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/registry.h>

#include "backends/backends.h"
#include "backends/spirv/vulkan/context.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

struct Workload {
  std::string op;
  std::map<std::string, std::string> inputs;
  Attributes attributes = {};
};

/// The ten of docs/performance.md.
std::vector<Workload> workloads() {
  const std::string flat = "4194304";
  const std::string heads = "1,12,1024,64";
  const std::string tokens = "16,1024,128";
  return {
      {"ln_scale_backward", {{"input", flat}, {"scale", flat}, {"grad_out", flat}}},
      {"smooth_l1", {{"prediction", flat}, {"target", flat}}},
      {"mul_backward", {{"lhs", "16,512,512"}, {"rhs", "512,1"}, {"grad_out", "16,512,512"}}},
      {"conv2d_backward",
       {{"input", "1,16,64,48"}, {"weight", "48,16,3,3"}, {"grad_out", "1,48,64,48"}},
       {{"padding", 1}}},
      {"conv2d_backward",
       {{"input", "8,64,56,56"}, {"weight", "64,64,3,3"}, {"grad_out", "8,64,56,56"}},
       {{"padding", 1}}},
      {"gated_delta",
       {{"q", tokens},
        {"k", tokens},
        {"v", tokens},
        {"beta", "16,1024"},
        {"log_decay", "16,1024"},
        {"initial", "16,128,128"}}},
      {"matmul", {{"lhs", "1024,1024"}, {"rhs", "1024,1024"}}},
      {"softmax", {{"input", "4096,1024"}}},
      {"layer_norm", {{"input", "4096,1024"}, {"weight", "1024"}, {"bias", "1024"}}},
      {"attention", {{"q", heads}, {"k", heads}, {"v", heads}}, {{"causal", true}}},
  };
}

/// Makes that card the only Vulkan device of this process.
Target stand_in(const char* family) {
  INFO("Debian has the driver in mesa-vulkan-drivers");
  REQUIRE(std::filesystem::exists(KILN_RADV_ICD));
  for (const char* variable : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}) setenv(variable, KILN_RADV_ICD, 1);
  setenv("RADV_FORCE_FAMILY", family, 1);
  setenv("RADV_DEBUG", "nocache", 1);
  return vulkan::target_of(vulkan::Context(0, {}, true).capabilities());
}

// With `-s` it prints the manual's figures.
TEST_CASE("the benchmark's ops spill nothing") {
  std::vector<const char*> families = {"gfx1100"};
  if (std::getenv("KILN_FULL_TESTS") != nullptr) families = {"gfx1100", "navi21", "vega10"};
  const std::regex kernel("kernel [^\n]*workgroups of[^\n]*");
  for (const char* family : families) {
    const Target target = stand_in(family);
    MESSAGE(std::string(family), ": ", target.to_string());
    CHECK(target.has(Target::Feature::shuffles));
    for (const Workload& each : workloads()) {
      OpInputs inputs;
      for (const auto& [name, dims] : each.inputs)
        inputs.emplace(name, TensorSpec::parse("f32[" + dims + "]"));
      const OpProgram op(registry().at(each.op), inputs, each.attributes, {.target = target});
      const std::string report = spirv::to_report(op.program(), {.arch = target.to_string()});
      const std::vector<std::string> lines(std::sregex_token_iterator(report.begin(), report.end(), kernel),
                                           {});
      CHECK_FALSE(lines.empty());
      for (const std::string& line : lines)
        CHECK_MESSAGE(has(line, "Spilled SGPRs 0, Spilled VGPRs 0,"), each.op, ", ", line);
    }
  }
}

}  // namespace
}  // namespace kiln::test
