// Every device gives the reference's bits, or its fault, on random programs.

#include <list>

#include <doctest/doctest.h>

#include "tests/backends/fenced.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/random_program.h"

using namespace kiln;
using namespace kiln::test;

namespace {

Arguments unfixed_arguments(const Trial& trial) {
  Arguments arguments = trial.arguments;
  std::erase_if(arguments,
                [&](const Argument& argument) { return trial.options.fixed.contains(argument.name); });
  return arguments;
}

/// Runs with one end of every buffer that is given or returned against a page that cannot be touched.
TensorMap run_fenced(const Executable& executable, Arguments arguments, bool at_end) {
  const TensorMap outputs = executable.bind(arguments).outputs();
  for (const auto& [name, tensor] : outputs) {
    if (std::ranges::count(arguments, name, &Argument::name) == 0) arguments.push_back({name, tensor});
  }
  std::list<Fenced> fences;
  for (Argument& argument : arguments) {
    if (auto* tensor = std::get_if<Tensor>(&argument.value))
      *tensor = fences.emplace_back(*tensor, at_end).tensor();
  }
  const Launch launch = executable.bind(arguments);
  launch.start();
  launch.wait();
  TensorMap results;
  for (const auto& [name, tensor] : launch.outputs()) results.set(name, tensor.to_host());
  return results;
}

void check_cpu(std::uint64_t count, const DeviceOptions& options) {
  const Device device = Device::open("cpu", options);
  check_random_programs(count, [&](const Trial& trial) {
    const Executable executable = device.compile(trial.program, trial.options);
    std::optional<TensorMap> first;
    try {
      first = run_fenced(executable, unfixed_arguments(trial), false);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the second run must report it too.
    }
    TensorMap second = run_fenced(executable, unfixed_arguments(trial), true);
    if (!first || !difference(*first, second).empty())
      throw Error(ErrorCode::mismatch, "two runs of the same code differ", "fix the back end.");
    return second;
  });
}

}  // namespace

TEST_CASE("cpu: the host, on three threads" * doctest::skip(is_left_out("cpu"))) {
  check_cpu(120, {.threads = 3});
}

#ifdef __x86_64__
TEST_CASE("cpu: SSE2, on two threads" * doctest::skip(is_left_out("cpu"))) {
  check_cpu(30, {.threads = 2, .cpu = "x86-64"});
}

TEST_CASE("cpu: AVX2, on one thread" * doctest::skip(is_left_out("cpu") || !__builtin_cpu_supports("avx2"))) {
  check_cpu(50, {.threads = 1, .cpu = "x86-64-v3"});
}
#endif

static void check_gpu(std::uint64_t count, const Device& gpu) {
  const TrialRunner run = [&](const Trial& trial) {
    return gpu.compile(trial.program, trial.options).run(unfixed_arguments(trial));
  };
  check_random_programs(count, run, gpu.numerics());
}

TEST_CASE("vulkan" * doctest::skip(is_left_out("vulkan"))) { check_gpu(50, device("vulkan")); }

TEST_CASE("cuda: a real card" * doctest::skip(is_left_out("cuda") || cuda_is_simulated())) {
  check_gpu(40, device("cuda"));
}

TEST_CASE("cuda: each simulated card in turn" * doctest::skip(is_left_out("cuda") || !cuda_is_simulated())) {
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
