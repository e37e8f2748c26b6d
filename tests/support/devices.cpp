#include "tests/support/devices.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <utility>

#include <doctest/doctest.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"

namespace kiln::test {

bool cuda_is_simulated() { return std::getenv("KILN_TEST_CUDA_GPU") == nullptr; }

void set_up_cuda() {
  static bool is_done = false;
  if (std::exchange(is_done, true) || !cuda_is_simulated()) return;
  // Once it is loaded, it is what the name libcuda.so.1 finds.
  if (dlopen(KILN_SIMULATOR, RTLD_NOW | RTLD_LOCAL) == nullptr) throw std::runtime_error(dlerror());
  std::string path = std::filesystem::path(KILN_SIMULATOR).parent_path();
  if (const char* rest = std::getenv("LD_LIBRARY_PATH")) path += std::string(":") + rest;
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  std::puts("[kiln] cuda is simulated: no GPU runs these tests");
}

const Device& device(std::string_view backend) {
  if (backend == "cuda") set_up_cuda();
  // Never destroyed: by then a driver may have torn down its own statics.
  static auto& open = *new std::map<std::string, Device, std::less<>>;
  const auto found = open.find(backend);
  if (found != open.end()) return found->second;
  const char* number =
      backend != "cpu" && !is_left_out(backend) ? std::getenv("KILN_TEST_DEVICE_NUMBER") : nullptr;
  return open.emplace(backend, Device::open(backend, {.device = number != nullptr ? number : ""}))
      .first->second;
}

bool is_left_out(std::string_view backend) {
  const char* only = std::getenv("KILN_TEST_DEVICE");
  return only != nullptr && only != backend;
}

std::vector<Device> devices() {
  std::vector<Device> chosen;
  for (const char* backend : {"cpu", "vulkan", "cuda"}) {
    if (!is_left_out(backend)) chosen.push_back(device(backend));
  }
  REQUIRE_FALSE(chosen.empty());
  return chosen;
}

TensorMap run_on(std::string_view backend, const Program& program, const Arguments& arguments) {
  if (backend == "reference") return evaluate(program, arguments);
  return device(backend).compile(program).run(arguments);
}

TensorMap check_everywhere(const Program& program, const Arguments& arguments) {
  TensorMap expected = evaluate(program, arguments);
  for (const Device& each : devices()) {
    INFO(program.name(), " on ", each.name(), ": ", each.description());
    CHECK_EQ(difference(each.compile(program).run(arguments), expected), "");
  }
  return expected;
}

}  // namespace kiln::test
