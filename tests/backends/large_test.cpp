// Very large kernels take cheaper paths through the compilers, and must give the same results.

#include <pthread.h>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "backends/pipelines.h"
#include "ir/launch/dedup.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tools/bench/large_programs.h"

namespace kiln::test {
namespace {

/// Runs it on a thread with the 2 MiB of stack that the manual asks for.
void on_small_stack(std::function<void()> task) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 2 << 20);
  pthread_t thread = {};
  const auto run = [](void* argument) -> void* {
    CHECK_NOTHROW((*static_cast<std::function<void()>*>(argument))());
    return nullptr;
  };
  REQUIRE_EQ(pthread_create(&thread, &attributes, run, &task), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("the benchmark's large kernels give the reference's bits" * doctest::skip(is_left_out("cpu"))) {
  const bool is_full = std::getenv("KILN_FULL_TESTS") != nullptr;
  for (const bench::LargeKernel& kernel : bench::large_kernels()) {
    INFO(kernel.name);
    const bool is_deep = kernel.name == "nested loops";
    const Arguments arguments = {
        {"x", is_deep ? Tensor::of<std::uint32_t>({3}) : Tensor::of<std::uint32_t>({0, 3, 1, 9, 2})}};
    check_everywhere(parse(kernel.text(kernel.size / (is_deep ? 10 : 40))), arguments);
    const Program program = parse(kernel.text(is_full ? kernel.size : kernel.size / 4));
    on_small_stack([&] {
      CHECK_EQ(difference(run_on("cpu", program, arguments), evaluate(program, arguments)), "");
      if (!is_deep)
        CHECK_EQ(difference(run_on("cuda", program, arguments), evaluate(program, arguments)), "");
      CHECK_FALSE(to_spirv(program).empty());
    });
  }
}

TEST_CASE("the steps of a recurrent net share their code") {
  const auto pieces = [](int steps) {
    return passes::plan(ir::module_of(bench::recurrent_net(steps)), pipeline_for(Target::cpu()))
        .kernels.size();
  };
  CHECK_LE(pieces(48), pieces(12) + 4);
}

TEST_CASE("kernels that differ only in an offset are compiled once, and read the right rows") {
  constexpr int rows = 24;
  for (const std::string width : {"6", "n", "4 * n"}) {
    std::string text = fmt::format(
        "program p {{ param n: u32; buffer x: read u32[{0}, {1}]; buffer y: write u32[{0}, {1}]\n", rows,
        width);
    for (int i = 0; i < rows; ++i) {
      text += fmt::format(R"(view from{0}: u32[{1}] of x offset({0} * ({1}))
        view to{0}: u32[{1}] of y offset({2} * ({1}))
        kernel k{0} workgroup(32) groups(1) {{ if local_index < {1} {{ to{0}[local_index] = from{0}[local_index] + 1 }} }}
      )",
                          i, width, rows - 1 - i);
    }
    const Program program = parse(text + "}");
    const std::int64_t columns = width == "4 * n" ? 24 : 6;
    const Tensor x = random_tensor(u32, {rows, columns}, 1);
    const Arguments arguments = {{"n", 6}, {"x", x}};
    CHECK_EQ(check_everywhere(program, arguments)["y"].get(0).bits(), x.get((rows - 1) * columns).bits() + 1);
    CHECK_LE(passes::plan(ir::module_of(program), pipeline_for(Target::cuda())).kernels.size(), rows / 2);
    const Program lowered =
        ir::to_program(passes::lower(ir::module_of(program), pipeline_for(Target::cuda())));
    CHECK_EQ(difference(evaluate(parse(lowered.to_text()), arguments), evaluate(program, arguments)), "");
  }
}

}  // namespace
}  // namespace kiln::test
