#include "tests/support/devices.h"

#include <cstdlib>
#include <map>

#include <doctest/doctest.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"

namespace kiln::test {

const Device& device(std::string_view backend) {
  // Never destroyed: by then a driver may have torn down its own statics.
  static auto& open = *new std::map<std::string, Device, std::less<>>;
  const auto found = open.find(backend);
  return (found != open.end() ? found : open.emplace(backend, Device::open(backend)).first)->second;
}

std::vector<Device> devices() {
  if (const char* only = std::getenv("KILN_TEST_DEVICE")) return {device(only)};
  return {device("cpu"), device("vulkan")};
}

TensorMap run_on(std::string_view backend, const Program& program, const Arguments& arguments) {
  if (backend == "reference") return evaluate(program, arguments);
  return device(backend).compile(program).run(arguments);
}

TensorMap check_everywhere(const Program& program, const Arguments& arguments) {
  TensorMap expected = evaluate(program, arguments);
  for (const Device& each : devices()) {
    INFO(program.name(), " on ", each.name());
    CHECK_EQ(difference(each.compile(program).run(arguments), expected), "");
  }
  return expected;
}

}  // namespace kiln::test
