// C programs that have only the exported files.

#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/export/exported.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/random_program.h"

namespace kiln::test {
namespace {

void check_client(const Program& program, const Arguments& arguments, const std::string& backend,
                  const CompileOptions& options = {}) {
  INFO(program.name(), " on ", backend, " ", options.arch);
  const Client client(program, backend, options);
  const TensorMap expected = evaluate(program, arguments);
  CHECK_EQ(difference(client.run(arguments), expected), "");
  CHECK_EQ(difference(client.run(arguments, true), expected), "");
}

TrialRunner exported(const std::string& backend, const std::string& processor = "") {
  return [=](const Trial& trial) {
    CompileOptions options = trial.options;
    options.arch = processor;
    return Client(trial.program, backend, options).run(trial.arguments);
  };
}

TEST_CASE("the object runs on the caller's thread, and on its pool" * doctest::skip(is_left_out("cpu"))) {
  check_lookup("cpu");
}
TEST_CASE("the SPIR-V runs on raw Vulkan" * doctest::skip(is_left_out("vulkan"))) { check_lookup("vulkan"); }
TEST_CASE("the PTX runs through the driver, and in a captured graph" * doctest::skip(is_left_out("cuda"))) {
  check_lookup("cuda");
}
TEST_CASE("an aarch64 object gives the same bits" * doctest::skip(is_left_out("cpu"))) {
  check_lookup("cpu", "cortex-a72");
}

TEST_CASE("programs with no kernel, buffer or param") {
  const Program only_fills =
      parse("program fills { buffer a: write i64[3] = -1; buffer unused: scratch f32[9] = 1 }");
  for (const Device& each : devices()) {
    const std::string backend = each.name();
    check_client(only_fills, {}, backend);
    check_client(parse("program empty { kernel idle workgroup(1) groups(1) {} }"), {}, backend);
  }
}

TEST_CASE("more uniforms than Vulkan can push, of every width") {
  std::string text = "program many { param flag: bool = true; param tiny: i8 = -3; param half: f16 = 1.5\n";
  std::string sum = "i64(flag) + i64(tiny) + i64(f32(half) * 2)";
  for (int i = 0; i < 14; ++i) {
    text += fmt::format("param p{}: i64 = {}\n", i, (std::int64_t{1} << 40) * (i - 5) + i);
    sum += fmt::format(" + p{0} * {0}", i);
  }
  text += fmt::format("buffer out: write i64[]; kernel k workgroup(1) groups(1) {{ out[] = {} }} }}", sum);
  for (const Device& each : devices()) check_client(parse(text), {}, each.name());
}

TEST_CASE("shared memory that needs a workspace, or must be asked for at launch") {
  const Program program = parse(R"(program large {
    buffer out: write u32[2, 3, 2, 64]
    kernel k workgroup(64) groups(2, 3, 2) {
      shared tile: u32[20000]
      for i in local_id.x..20000 step 64 { tile[i] = i * (group_id.x + 2 * group_id.y + 7 * group_id.z) }
      barrier
      out[group_id.x, group_id.y, group_id.z, local_id.x] = tile[19999 - 300 * local_id.x]
    }
  })");
  for (const char* backend : {"cpu", "cuda"}) {
    if (!is_left_out(backend)) check_client(program, {}, backend);
  }
}

TEST_CASE("kernels whose shared memory fits Vulkan's limit one at a time" *
          doctest::skip(is_left_out("vulkan"))) {
  std::string text = "program heavy { buffer out: write u32[5]\n";
  for (int i = 0; i < 5; ++i) {
    text += fmt::format(
        "kernel k{0} workgroup(2) groups(1) {{ shared t: u32[400{0}]; t[local_id.x] = {0}; barrier\n"
        "if local_id.x == 0 {{ out[{0}] = t[1] }} }}\n",
        i);
  }
  check_client(parse(text + "}"), {}, "vulkan");
}

TEST_CASE("results that are stored past the caches" * doctest::skip(is_left_out("cpu"))) {
  const Program program = parse(R"(program ramp {
    param n: u32
    buffer out: write u32[n]
    kernel k workgroup(256) groups(ceil_div(n, 256)) { if global_id.x < n { out[global_id.x] = global_id.x * 3 } }
  })");
  const TensorMap results = Client(program, "cpu").run({{"n", 9'000'001}}, true);
  std::uint32_t next = 0;
  CHECK(std::ranges::all_of(results["out"].data<std::uint32_t>(),
                            [&](std::uint32_t x) { return x == 3 * next++; }));
  CHECK_EQ(next, 9'000'001);
}

TEST_CASE("random programs on the host" * doctest::skip(is_left_out("cpu"))) {
  check_random_programs(4, exported("cpu"));
}
TEST_CASE("random programs through the driver" * doctest::skip(is_left_out("cuda"))) {
  check_random_programs(4, exported("cuda"));
}
TEST_CASE("random programs on NEON" * doctest::skip(is_left_out("cpu"))) {
  check_random_programs(8, exported("cpu", "cortex-a72"));
}
TEST_CASE("random programs on SVE" * doctest::skip(is_left_out("cpu"))) {
  check_random_programs(2, exported("cpu", "neoverse-v1"));
}

TEST_CASE("library ops on NEON give the reference's bits" * doctest::skip(is_left_out("cpu"))) {
  const Registry registry = Registry::builtin();
  const std::vector<std::string> few = {"attention", "conv2d", "gelu", "layer_norm", "matmul"};
  for (const std::string& id : is_full_run() ? registry.ids() : few) {
    const Fixture fixture = registry.at(id).fixtures.at(0);
    const OpInputs inputs(fixture.inputs.begin(), fixture.inputs.end());
    const OpProgram op(registry.at(id), inputs, fixture.attributes, {.target = Target::cpu(4, 32)});
    check_client(op.program(), op.arguments(inputs), "cpu", {.arch = "neoverse-n1"});
  }
}

}  // namespace
}  // namespace kiln::test
