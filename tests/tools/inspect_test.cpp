// Dumps, reports, the memory report and profiles; and a `.kir` file as an op.

#include <filesystem>

#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/support/devices.h"
#include "tests/support/random_program.h"
#include "tests/tools/shell.h"

namespace kiln::test {
namespace {

const std::string loss = source_path("tools/bench/kernels/smooth_l1.kir");

/// The one access of a warp to `a`, a buffer or a shared array of 4096 elements, that is a load.
MemoryAccess load_of(const std::string& type, bool is_shared, const std::string& index,
                     const std::string& guard = "true") {
  const std::string array = fmt::format("a: {}{}[4096]", is_shared ? "" : "read ", type);
  const Program program = parse(fmt::format(
      "program p {{ {}\nbuffer y: write {}[32] = 0\nkernel k workgroup(32) groups(1) {{ let i = local_index; "
      "{}\nif {} {{ y[i] = a[{}] }} }} }}",
      is_shared ? "" : "buffer " + array, type,
      is_shared ? "shared " + array + "; for j in i..4096 step 32 { a[j] = 0 }; barrier" : "", guard, index));
  const Tensor zeros(dtype_named(type).value_or(f32), {4096});
  const MemoryReport report = memory_report(program, is_shared ? Arguments() : Arguments{{"a", zeros}});
  const auto found = std::ranges::find(report.accesses, "load", &MemoryAccess::kind);
  REQUIRE(found != report.accesses.end());
  return *found;
}

TEST_CASE("sectors and bank conflicts are those that NVIDIA's rules give") {
  using Case = std::tuple<const char*, const char*, double>;
  for (const auto& [type, index, sectors] : {Case{"f32", "i", 4},
                                             {"f32", "i + 1", 5},
                                             {"f32", "i + 8", 4},
                                             {"f32", "31 - i", 4},
                                             {"f32", "2 * i", 8},
                                             {"f32", "8 * i", 32},
                                             {"f32", "7", 1},
                                             {"u8", "i", 1},
                                             {"f16", "i", 2},
                                             {"f64", "i", 8}})
    CHECK_MESSAGE(load_of(type, false, index).sectors_per_request == sectors, std::string(type), " ",
                  std::string(index));
  for (const auto& [type, index, ways] : {Case{"f32", "i", 1},
                                          {"f32", "2 * i", 2},
                                          {"f32", "3 * i", 1},
                                          {"f32", "8 * i", 8},
                                          {"f32", "32 * i", 32},
                                          {"f32", "33 * i", 1},
                                          {"f32", "5", 1},
                                          {"f32", "i / 16 * 32", 2},
                                          {"u8", "i", 1},
                                          {"f16", "64 * i", 32},
                                          {"f64", "i", 1},
                                          {"f64", "2 * i", 2}})
    CHECK_MESSAGE(load_of(type, true, index).bank_conflict_ways == ways, std::string(type), " ",
                  std::string(index));
  const MemoryAccess quarter = load_of("f32", false, "i", "i < 8");
  CHECK_EQ(quarter.active_lanes, 0.25);
  CHECK_EQ(quarter.sectors_per_request, 1);
  CHECK_EQ(quarter.bytes, 32);
}

TEST_CASE_FIXTURE(Shell, "a report can count joined accesses, and samples scale up") {
  write(
      "four.kir",
      "program four { buffer x: read f32[65536]; buffer y: write f32[16384]\nkernel k workgroup(32) "
      "groups(512) { let i = global_id.x\ny[i] = x[4 * i] + x[4 * i + 1] + x[4 * i + 2] + x[4 * i + 3] } }");
  const auto sectors = [&](const std::string& flags) {
    double sum = 0;
    const Json report = json("ir-eval four.kir x=f32[65536] --memory-report " + flags);
    for (const Json& access : report.at("accesses")) {
      CHECK_EQ(access.at("line"), 3);
      if (access.at("array") == "x" && access.at("kind") == "load")
        sum += access.at("sectors_per_request").get<double>() * access.at("requests").get<double>();
    }
    return sum;
  };
  CHECK_EQ(sectors("-o y.npy"), 512 * 4 * 16);
  CHECK_EQ(sectors("--sample 8"), 512 * 4 * 16);
  CHECK_EQ(sectors("--sample 8 --joined"), 512 * 16);
}

TEST_CASE_FIXTURE(Shell, "each dump has the user's names and lines, from text or from C++") {
  Builder b("built");
  const Expr count = b.param("count", u32);
  const Array source = b.read("source", f32, {count}), result = b.write("result", f32, {count});
  const std::string line = fmt::format("inspect_test.cpp:{}", __LINE__ + 2);
  b.kernel("main", {.workgroup = {1}, .groups = {count}},
           [&](Kernel& k) { result(k.group_id.x) = k.let("doubled", source(k.group_id.x) * 2); });
  const Program built = b.finish();
  for (const std::string format : {"glsl", "hlsl", "msl", "spirv-asm", "llvm", "ptx", "asm"}) {
    CAPTURE(format);
    const std::string text = dump(built, format);
    CHECK(has(text, line));
    if (format != "asm") CHECK(has(text, "source"));
    if (format != "asm" && format != "ptx") CHECK(has(text, "doubled"));
    CHECK(has(output(fmt::format("ir-dump $P/axpy.kir --emit {}", format)), "axpy.kir:"));
  }
}

TEST_CASE_FIXTURE(Shell, "dumped GLSL and HLSL compile, whatever the names") {
  write("words.kir",
        "program main { param input: u32; param half: f32; buffer float4: read f32[input]; buffer texture: "
        "write f32[input]\n"
        "kernel main workgroup(8) groups(input / 8) { shared groupshared: f32[8]; let gl_x = global_id.x; "
        "let params = float4[gl_x] # \\\n"
        "var line = params * half; for sample in 0..input { line = max(line, float4[sample]) }\nregion \"a "
        "*/ b\" { groupshared[local_index] = line }\n"
        "barrier; let asfloat = groupshared[0]; let min__x = asfloat * 2; texture[gl_x] = min__x + asfloat } "
        "}");
  for (const std::string& program :
       {std::string("words.kir"), source_path("tools/bench/kernels/selective_scan.kir"),
        source_path("tools/bench/kernels/tiled_matmul.kir"), std::string("$P/gather.kir"),
        std::string("softmax input=f32[n,100]")}) {
    for (const auto& [format, flags] :
         {std::pair{"glsl", "--target-env vulkan1.1"}, {"hlsl", "-D -e main"}}) {
      output(fmt::format(
          "set -e; ir-dump {} --emit {} >all; set +f; rm -f xx*; csplit -sz all '/^.. Entry point/' '{{*}}'\n"
          "for shader in xx*; do glslangValidator -V {} -S comp $shader >&2; done",
          program, format, flags));
    }
  }
}

TEST_CASE_FIXTURE(Shell, "line information changes no result, and reaches the code") {
  for (const Device& each : devices()) {
    check_random_programs(
        4,
        [&](const Trial& trial) {
          CompileOptions options = trial.options;
          options.line_info = true;
          return each.compile(trial.program, options).run(trial.arguments);
        },
        each.numerics());
  }
  for (const char* backend : {"cpu", "vulkan", "cuda"}) {
    CHECK_EQ(run(fmt::format("ir-dump {} --export {} --name {} -o plain/ && grep -rl smooth_l1.kir plain "
                             "--exclude=*.h --exclude=*.json",
                             loss, backend, backend))
                 .out,
             "");
    output(
        fmt::format("ir-dump {0} --export {1} --line-info -o {1}/ && grep -rl smooth_l1.kir {1} "
                    "--exclude=*.h --exclude=*.json",
                    loss, backend));
  }
  output(KILN_PTXAS " -arch sm_80 -lineinfo cuda/own_smooth_l1.ptx");
  CHECK(has(output("sh -c 'echo $$ >pid; exec ir-eval $0 --fixture --backend cpu --line-info' ln_scale; cat "
                   "/tmp/perf-$(cat pid).map; rm /tmp/perf-$(cat pid).map"),
            "ln_scale"));
}

TEST_CASE_FIXTURE(Shell, "a GPU's report has registers from the real compilers") {
  const std::string folder = std::filesystem::path(KILN_PTXAS).parent_path();
  CHECK(matches(output(fmt::format("PATH=$PATH:{} ir-dump {} --emit report --target cuda", folder, loss)),
                "kernel losses: ... registers, 0 bytes spilled\n..."));
  CHECK(has(output("unset VK_DRIVER_FILES KILN_VULKAN_VALIDATE; "
                   "VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/radeon_icd.$(uname -m).json "
                   "RADV_FORCE_FAMILY=gfx1100 ir-dump " +
                   loss + " --emit report --target vulkan"),
            "VGPRs"));
}

TEST_CASE_FIXTURE(Shell, "a graph's report, drawing and profile name its calls") {
  Graph graph("layers");
  Value x = graph.input("x", f32, {8, 16});
  const Value w = graph.input("w", f16, {16, 16});
  const std::uint32_t line = __LINE__ + 1;
  for (int layer = 0; layer < 4; ++layer) x = relu(matmul(x, cast(f32, w)));
  graph.output("y", x);
  const std::string report = dump(graph.program(), "report");
  CHECK_MESSAGE(matches(report, "...cast...matmul...relu..."), report);
  CHECK_MESSAGE(has(report, "`matmul` needs its `lhs` in memory"), report);
  CHECK_MESSAGE(!has(report, "stored cast"), report);
  write("g.dot", dump(graph.program(), "dot"));
  CHECK(has(output("dot -Tplain g.dot"), "edge w "));

  for (const Device& each : devices()) {
    CAPTURE(each.name());
    const Profile profile =
        each.compile(graph.program({.target = each.target()}))
            .bind({{"x", each.upload(Tensor(f32, {8, 16}))}, {"w", each.upload(Tensor(f16, {16, 16}))}})
            .profile();
    std::size_t kernels = 0, most = 0;
    double flops = 0;
    for (const ProfileStep& step : profile.steps()) {
      CHECK_EQ(step.location.line, line);
      CHECK_FALSE(step.ops.empty());
      CHECK_GE(step.ms, 0);
      kernels += step.count;
      most = std::max(most, step.count);
      flops += step.flops.value_or(0);
    }
    CHECK_GT(most, 1);
    CHECK_GE(flops, 4 * 2 * 8 * 16 * 16);
    CHECK_EQ(Json::parse(profile.to_trace()).at("traceEvents").size(), kernels);
  }
  const Json steps = json("ir-eval " + loss + " prediction=f32[5000] target=f32[5000] --profile").at("steps");
  CHECK_EQ(steps.at(1).at("kernel"), "average");
  CHECK(steps.at(0).at("ms").is_number());
}

TEST_CASE_FIXTURE(Shell, "a file's fixtures stand in it or beside it, and can fail") {
  write("bare.kir",
        "program twice { param gain: f32; buffer x: read f32[2]; buffer y: write f32[2]\nkernel k "
        "workgroup(2) groups(1) { y[local_index] = gain * x[local_index] } }\n");
  failure("ir-ops check bare.kir", 2, "usage");
  for (const auto& [expected, status] : {std::pair{6.0F, 0}, {7.0F, 1}}) {
    write_safetensors(path("bare.safetensors"), {{"x", Tensor::of<float>({1, 2})},
                                                 {"gain", Tensor::of<float>({3})},
                                                 {"y", Tensor::of<float>({3, expected})}});
    CHECK_EQ(run("ir-ops check bare.kir").status, status);
    write("own.kir", fmt::format("\xEF\xBB\xBF#fixture: x=[1, 2] gain=3 -> y=[3, {}]\r\n{}", expected,
                                 contents_of(path("bare.kir"))));
    CHECK_EQ(run("ir-ops check own.kir --backend cpu").status, status);
  }
  write("own.kir", contents_of(path("bare.kir")) + "# fixture: x=[1, 2]\n");
  CHECK_EQ(failure("ir-ops check own.kir", 2, "usage").at("line"), 3);
}

TEST_CASE_FIXTURE(Shell, "the manual's pages print what they show") {
  const std::string inspecting = contents_of(source_path("docs/inspecting.md")),
                    gradients = contents_of(source_path("docs/gradients.md"));
  write("transpose.kir", code_blocks(inspecting, "kir")[0]);
  write("tiled.kir", code_blocks(inspecting, "kir")[1]);
  check_transcripts(inspecting);
  CHECK_EQ(contents_of(write("smooth.kir", code_blocks(gradients, "kir")[0])),
           contents_of(source_path("docs/examples/smooth.kir")));
  check_transcripts(gradients);
}

TEST_CASE_FIXTURE(Shell, "the manual's page on constant buffers prints what it shows") {
  const std::string page = contents_of(source_path("docs/constants.md"));
  write("cosine.kir", code_blocks(page, "kir")[0]);
  write("main.c", code_blocks(page, "c")[0]);
  check_transcripts(page);
}

}  // namespace
}  // namespace kiln::test
