// A run that has faulted ends, whatever its loops wait for; and a host can cancel one that has not.

#include <thread>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "backends/pipelines.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

Program with_kernels(std::string_view kernels) {
  return parse(fmt::format(R"(program p {{
    param n: u32
    buffer x: read u32[n]
    buffer between: scratch u32[1] = 0
    buffer out: write u32[64] = 0
    {}
  }})",
                           kernels));
}

Program with_body(std::string_view body) {
  return with_kernels(fmt::format("kernel main workgroup(32) groups(2) {{ let i = global_id.x\n{} }}", body));
}

Arguments holding(const std::vector<std::uint32_t>& numbers) { return {{"x", Tensor::of(numbers)}}; }

/// Each ends if x holds a 7, and otherwise strays.
std::vector<Program> searches() {
  return {
      with_body("var j = 0; while x[j] != 7 { j += 1 }; out[i] = j"),
      with_body("var j = i % 2; while x[j] != 7 { j += 1 }; out[i] = j"),
      with_body("var j = 0; while true { if x[j] == 7 { break }; j += 1 }; out[i] = j"),
      with_body("for j in 0..u64(1) << 60 { if x[j] == 7 { out[i] = u32(j); return } }"),
      with_body("var j = 0; while x[j] != 7 { var k = j; while x[k] == 0 { k += 1 }; j += 1 }; out[i] = j"),
      // The fault is ahead of the loop, or in another kernel.
      with_body("let d = x[3]; var j = 0; while j < 70 { j += d }; out[i] = j"),
      with_body("var s = 1; for j in 0..u64(x[3]) - 1 { s = s * 3 + 1 }; out[i] = s"),
      with_kernels(R"(kernel first workgroup(1) groups(1) { between[0] = x[3] }
        kernel second workgroup(64) groups(1) { var j = 0; while j < 70 { j += between[0] }; out[local_index] = j })"),
      // Only one invocation strays, and the rest wait for it at barriers.
      with_body(R"(shared seen: u32[1]; var j = 0; var done = false
        while !done {
          if local_index == 5 { seen[0] = x[j] }
          barrier
          done = seen[0] == 7; j += 1
          barrier
        }
        out[i] = j)"),
      with_body("var j = 0; while true { let m = workgroup_max(local_index == 9 ? x[j] : 0); if m == 7 { "
                "break }; j += 1 }; out[i] = j"),
  };
}

TEST_CASE("a loop that a stray load keeps going ends with that fault, and the next run is sound") {
  for (const Program& program : searches()) {
    INFO(program.to_text());
    const Diagnostic expected = error_of([&] { evaluate(program, holding({1, 2, 3})); });
    CHECK_EQ(expected.code, ErrorCode::out_of_bounds);
    for (const Device& each : devices()) {
      INFO(each.name());
      const Executable executable = each.compile(program);
      const Diagnostic fault = error_of([&] { executable.run(holding({1, 2, 3})); });
      CHECK_EQ(fault.code, ErrorCode::out_of_bounds);
      CHECK_EQ(fault.location.line, expected.location.line);
      CHECK_EQ(difference(executable.run(holding({1, 2, 3, 7})), evaluate(program, holding({1, 2, 3, 7}))),
               "");
    }
  }
}

TEST_CASE("a failed assert ends the loop that it guards") {
  const Program program =
      with_body("var j = x[0]; while j != 7 { assert j < 100, \"lost\"; j += 2 }; out[i] = j");
  for (const Device& each : devices())
    CHECK_EQ(error_of([&] { each.compile(program).run(holding({2})); }).message, "lost");
}

TEST_CASE("a program whose checks are all proven is left as it is") {
  const auto watches = [](std::string_view body) {
    return has(
        ir::to_program(passes::lower(ir::module_of(with_body(body)), pipeline_for(Target::cuda()))).to_text(),
        "faulted");
  };
  CHECK_FALSE(watches("var j = 0; while j < n { out[i] += x[j]; j += 1 }"));
  CHECK_FALSE(watches("for j in 0..n { out[i] += x[j + 1] }"));
  CHECK(watches("var j = 0; while x[j] != 7 { j += 1 }; out[i] = j"));
}

TEST_CASE("another thread cancels a launch on the CPU" * doctest::skip(is_left_out("cpu"))) {
  for (const char* body : {"var j = 0; while j != x[0] { j += 2 }; out[i] = j",
                           "var j = 0; while j != x[0] { barrier; j += 2 }; out[i] = j",
                           "var s = i; for j in 0..(u64(x[0] % 2) << 60) { s = s * 3 + 1 }; out[i] = s"}) {
    INFO(body);
    const Device& cpu = device("cpu");
    const Tensor x = cpu.upload(Tensor::of<std::uint32_t>({1}));
    const Launch launch = cpu.compile(with_body(body)).bind({{"x", x}});
    std::thread other([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      launch.cancel();
    });
    CHECK_EQ(error_of([&] { launch.time_ms(); }).code, ErrorCode::interrupted);
    other.join();
    x.copy_from(Tensor::of<std::uint32_t>({4}));
    launch.start();
    launch.wait();
    CHECK_EQ(
        difference({{"out", launch.outputs()["out"].to_host()}}, evaluate(with_body(body), holding({4}))),
        "");
  }
}

TEST_CASE("a GPU says that it cannot cancel") {
  const Device& gpu = device(some_gpu());
  const Launch launch = gpu.compile(with_body("out[i] = n")).bind({{"x", gpu.zeros(u32, {1})}});
  CHECK_EQ(error_of([&] { launch.cancel(); }).code, ErrorCode::unsupported);
}

}  // namespace
}  // namespace kiln::test
