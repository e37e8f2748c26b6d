// Every device gives the reference's bits, or its fault, on random programs.

#include <doctest/doctest.h>

#include "tests/support/devices.h"
#include "tests/support/random_program.h"

using namespace kiln;
using namespace kiln::test;

namespace {

void check_device(std::uint64_t count, const Device& device, const std::string& arch = "") {
  const Runner run = [&](const Trial& trial) {
    CompileOptions options = trial.options;
    options.arch = arch;
    Arguments arguments = trial.arguments;
    std::erase_if(arguments, [&](const Argument& argument) { return options.fixed.contains(argument.name); });
    return device.compile(trial.program, options).run(arguments);
  };
  check_random_programs(count, run, device.numerics());
}

}  // namespace

TEST_CASE("cpu: the host, on two threads") { check_device(40, Device::open("cpu", {.threads = 2})); }

#ifdef __x86_64__
TEST_CASE("cpu: SSE2, on one thread") { check_device(12, Device::open("cpu", {.threads = 1}), "x86-64"); }

TEST_CASE("cpu: AVX2, on one thread" * doctest::skip(!__builtin_cpu_supports("avx2"))) {
  check_device(12, Device::open("cpu", {.threads = 1}), "haswell");
}
#endif

TEST_CASE("vulkan") { check_device(25, device("vulkan")); }

TEST_CASE("cuda: each card in turn") {
  set_up_cuda();
  const std::size_t cards = Device::list("cuda").size();
  REQUIRE_GT(cards, 0);
  for_each_seed(40, [&](std::uint64_t seed) {
    // A card is opened for each run, since one that has met a stray access runs nothing more. Every fourth
    // seed has a fault, so the turn also moves on with each four.
    const DeviceOptions card = {.device = std::to_string((seed + seed / 4) % cards)};
    INFO(Device::open("cuda", card).description());
    const std::string mismatch = find_mismatch(seed, [&](const Trial& trial) {
      return Device::open("cuda", card).compile(trial.program, trial.options).run(trial.arguments);
    });
    CHECK_MESSAGE(mismatch.empty(), mismatch);
  });
}

TEST_CASE("what random programs have found") {
  const auto check = [](const std::string& body) {
    const Program program = parse(
        "program p { param z: u32 = 0; buffer a: read i32[8]; buffer out: write u32[8]\n"
        "kernel k workgroup(8) groups(1) { let i = local_index; " +
        body + " } }");
    CAPTURE(body);
    check_everywhere(program, {{"a", Tensor::of({0, 1, -1, 2, 0, 5, -7, 3})}});
  };
  check("out[i] = u32(i64(a[i]) < 1) + 2 * u32(i64(i8(a[i])) > 1)");
  check("out[i] = bitcast<u32>(abs(sqrt(-f32(z))))");
  check("var d = z; var w = 0; while w < i % 6 { w += 1; d = d * 31 + w }; out[i] = d * 31");
  check("var d = f32(z); var w = 0; while w < i % 6 { w += 1; d = d * 3 + f32(w) }; out[i] = u32(d * 3)");
}
