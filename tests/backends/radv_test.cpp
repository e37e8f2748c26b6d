// AMD's real compiler, in Debian's RADV, which compiles for a card that is absent and runs nothing.

#include <cstdlib>
#include <filesystem>
#include <regex>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <kiln/registry.h>

#include "backends/backends.h"
#include "backends/spirv/vulkan/context.h"
#include "tests/backends/workloads.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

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
    for (const Workload& each : headline_workloads()) {
      const OpProgram op = each.built_for(target);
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
