// Runs the real tools, as a script would.

#include <sstream>

#include <doctest/doctest.h>
#include <kiln/files.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/tools/shell.h"
#include "tools/cli/agreement.h"

using namespace kiln;
using namespace kiln::test;

namespace {

const std::string axpy = "ir-eval \"$P/axpy.kir\" ";
const std::string gather = "ir-eval \"$P/gather.kir\" table=[[1,2],[3,4]] ";
const std::string dump = "ir-dump \"$P/gather.kir\" ";

}  // namespace

TEST_CASE_FIXTURE(Shell, "values come from lists, files and overrides") {
  CHECK_EQ(output(axpy + "x=[1,2] 'y=[ 0.5, -inf, ]' a=2"), "y: f32[2] = [2.5, -inf]\n");
  CHECK_EQ(data(axpy + "x=[[0.1,nan,inf]] y=[0,0,0]", "y"), R"([0.1,"nan","inf"])");
  CHECK_EQ(data(axpy + "x=[] y=[]", "y"), "[]");
  CHECK_EQ(data(axpy + "F=i8 lanes=1 x=[100,1] y=[100,1]", "y"), "[127,2]");
  CHECK_EQ(data("cat \"$P/axpy.kir\" | ir-eval - F=u8 x=1 y=2", "y"), "[3]");

  write_npy(path("x.npy"), Tensor::of({1.0F, 2.0F}));
  write_safetensors(path("in.safetensors"), {{"x", Tensor::of({10.0F, 20.0F})},
                                             {"y", Tensor::of({0.5F, 0.5F})},
                                             {"a.b:c", Tensor::of({0.25F, 0.25F})},
                                             {"other", Tensor(bf16, {1})}});
  CHECK_EQ(data(axpy + "--inputs in.safetensors", "y"), "[10.5,20.5]");
  CHECK_EQ(data(axpy + "--inputs in.safetensors x=x.npy y=in.safetensors:a.b:c", "y"), "[1.25,2.25]");
}

TEST_CASE_FIXTURE(Shell, "an op runs from lists, attributes or its fixture") {
  const Json result =
      json("ir-eval ln_scale_backward input=[1,2,3,4] scale=[0.5,2,1,0.1] grad_out=[1,1,1,1]");
  CHECK(result["outputs"]["grad_x"] == Json::parse(R"({"dtype":"f32","shape":[4],"data":[0.5,2,1,0.1]})"));
  CHECK(result["compile_ms"].is_number());
  CHECK(result["run_ms"].is_number());
  CHECK_EQ(data("ir-eval smooth_l1 prediction=[0.5,3] target=[0,0] reduction=sum", "out"), "[2.625]");
  CHECK_EQ(output("ir-eval add lhs=f16:[1.5] rhs=f16:1"), "out: f16[1] = [2.5]\n");
  CHECK(has(output("ir-eval mul_backward --fixture --backend all"), "agrees bit for bit"));
}

TEST_CASE_FIXTURE(Shell, "long outputs are abridged") {
  write_npy(path("big.npy"), Tensor(f32, {10, 10, 10, 10, 10}));
  const std::string text = output(axpy + "x=big.npy y=big.npy");
  CHECK(has(text, "..."));
  CHECK_LT(text.size(), 5000);
}

TEST_CASE_FIXTURE(Shell, "bad usage and bad input exit with 2") {
  const std::string good = axpy + "x=[1] y=[1] ";
  for (const char* flags :
       {"--backend", "--backend gpu", "--threads 0", "--threads 2x", "--rtol -1", "--bench=no", "stray",
        "-o out.txt", "--fixture", "--backend cpu --trap-nan", "-x"}) {
    failure(good + flags, 2, "usage");
  }
  failure("ir-eval", 2, "usage");
  CHECK(failure(good + "--bakend cpu", 2, "usage")["fix"] == "did you mean `--backend`?");
  CHECK(failure(good + "--backend gpu", 2, "usage")["fix"] ==
        "use one of reference, cpu, vulkan, cuda, all.");
  CHECK(failure(good + "lane=4", 2, "unknown-name")["fix"] == "did you mean `lanes`?");
  CHECK(failure("ir-eval smooth_l2", 2, "unknown-name")["fix"] == "did you mean `smooth_l1`?");
  CHECK(failure("ir-eval smooth_l1 bta=1", 2, "unknown-name")["fix"] == "did you mean `beta`?");
  for (const char* list : {"[1", "[1,", "[1]]", "[[1],[2,3]]", "[[1],2]", "[1,[2]]", "[[],1]", "[,]",
                           "'[1 2]'", "[1e99]", "one", "f32[1]", "'[\"\xff]'"}) {
    failure(axpy + "y=[1] x=" + list, 2, "invalid-argument");
  }
  failure(axpy + "y=[1] x=" + std::string(100'000, '['), 2, "invalid-argument");
  failure(good + "x=[2]", 2, "duplicate-name");
  failure(good + "a=[2]", 2, "type-mismatch");
  failure(axpy + "x=[1]", 2, "missing-argument");
  failure(axpy + "x=[1] y=[1,2] --backend cpu", 2, "shape-mismatch");
  failure(axpy + "x=f64:[1] y=[1]", 2, "type-mismatch");
  failure(axpy + "x=absent.npy y=[1]", 2, "io");
  failure("ir-eval absent.kir", 2, "io");
  const Json error = failure("printf 'program p {\\n  ?\\n}' | ir-eval -", 2, "syntax");
  CHECK(error["line"] == 2);
  CHECK(error["column"] == 3);
}

TEST_CASE_FIXTURE(Shell, "a fault exits with 1, and an absent back end with 3") {
  for (const char* backend : {"reference", "cpu", "vulkan", "all"}) {
    CHECK(failure(gather + "index=[0,2] -o out/ --backend " + backend, 1, "out-of-bounds")["line"] == 18);
  }
  CHECK_EQ(listing(), "");
  failure(gather + "index=[0] --backend cuda", 3, "unavailable");
}

TEST_CASE_FIXTURE(Shell, "a CUDA device, here a simulated one, is listed, chosen, compared and timed") {
  set_up_cuda();
  const std::string visible = "unset CUDA_VISIBLE_DEVICES; ";
  CHECK(has(output(visible + "ir-ops devices --backend cuda"), "simulated GPU (sm_120"));
  const std::string call = visible + gather + "index=[1,0] --backend ";
  CHECK_EQ(data(call + "cuda --device sm_75", "picked"), "[3.0,4.0,1.0,2.0]");
  CHECK(matches(output(call + "all"), "...cuda       ok  agrees bit for bit..."));
  CHECK(json(call + "cuda --bench")["run_ms"] > 0);
  CHECK(failure(visible + gather + "index=[2] --backend cuda", 1, "out-of-bounds")["line"] == 18);
}

TEST_CASE_FIXTURE(Shell, "every back end is held against the reference") {
  const Json result = json(gather + "index=[1,0,1] --backend all --keep row --fix width");
  CHECK(result["outputs"]["picked"]["data"] == Json({3, 4, 1, 2, 3, 4}));
  CHECK(result["outputs"]["row"]["data"] == Json({1, 0, 1}));
  std::string statuses;
  for (const Json& backend : result["backends"]) statuses += backend["status"].get<std::string>() + " ";
  CHECK_EQ(statuses, "ok ok ok absent ");
  CHECK(has(result["backends"][2]["detail"], "bit for bit"));

  // Within the language's limit on shared memory, and far past any Vulkan device's.
  write("greedy.kir", R"(program greedy {
    param i: u32 = 0
    buffer out: write f32[]
    kernel k workgroup(1) groups(1) { shared t: f32[250000]; t[i] = 1; out[] = t[0] }
  })");
  failure("ir-eval greedy.kir --backend all", 3, "unsupported");
}

TEST_CASE(
    "bits are promised unless the program leans on what the device or the order of atomics may change") {
  const auto promised = [](const std::string& body, const Numerics& numerics) {
    const Program program = parse(
        "program p { buffer f: read_write f32[]; buffer i: read_write u32[]\n"
        "kernel k workgroup(2) groups(1) { " +
        body + " } }");
    return cli::reason_to_differ(program, numerics).empty();
  };
  CHECK(promised("f[] = exp(f[]) / 3; atomic_add(i[], 1); atomic_add(i[], 2)", {}));
  CHECK(promised("i[] /= 3; f[] = f[]", {false, false, false}));
  CHECK(promised("f[] /= 3", {.fused_fma = false}));
  CHECK_FALSE(promised("f[] /= 3", {.exact_division = false}));
  CHECK_FALSE(promised("f[] = exp(f[])", {.fused_fma = false}));
  CHECK_FALSE(promised("f[] += 1", {.keeps_subnormals = false}));
  for (const char* body : {"atomic_add(f[], 1)", "let old = atomic_add(i[], 1)", "atomic_exchange(i[], 1)",
                           "atomic_add(i[], 1); atomic_max(i[], 2)"}) {
    CHECK_FALSE(promised(body, {}));
  }
}

TEST_CASE("a tolerance does not excuse a device where bits are promised") {
  const cli::ToleranceFlags loose({.words = {}, .options = {{"--atol", {"1"}}}});
  const auto hold = [&](const std::string& body) {
    const Program program =
        parse("program p { buffer y: read_write f32[1]; kernel k workgroup(1) groups(1) { " + body + " } }");
    return cli::hold_against_reference(Device::open("cpu"), program, {{"y", Tensor::of({1.5F})}},
                                       {{"y", Tensor::of({1.25F})}}, loose);
  };
  CHECK(has(hold("atomic_add(y[0], 1)"), "within tolerance"));
  CHECK(has(error_of([&] { hold("y[0] += 1"); }).message, "y[0] is 1.5, not 1.25"));
}

TEST_CASE_FIXTURE(Shell, "outputs are written whole or not at all") {
  const TensorMap expected = {{"picked", Tensor::of<float>({3, 4}, {1, 2})},
                              {"count", Tensor::of<unsigned>({1}, {})}};
  CHECK_FALSE(json(gather + "index=[1] -o out.safetensors")["outputs"]["picked"].contains("data"));
  output(gather + "index=[1] --backend cpu -o new/dir/");
  const std::string before = listing();
  CHECK_EQ(before, "new new/dir new/dir/count.npy new/dir/picked.npy out.safetensors");

  std::string too_large = "ulimit -f 4; " + gather + "index=[0";
  for (int i = 0; i < 2000; ++i) too_large += ",0";
  for (const char* place : {"out.safetensors", "new/dir/", "other/", "absent/out.safetensors"}) {
    failure(too_large + "] -o " + place, 2, "io");
  }
  CHECK_EQ(listing(), before);
  CHECK_EQ(difference(read_safetensors(path("out.safetensors")), expected), "");
  CHECK_EQ(difference({{"picked", read_npy(path("new/dir/picked.npy"))},
                       {"count", read_npy(path("new/dir/count.npy"))}},
                      expected),
           "");
}

TEST_CASE_FIXTURE(Shell, "--expect holds outputs against a file") {
  write_safetensors(path("want.safetensors"), {{"y", Tensor::of({1000.0F, 1.0F})}, {"x", Tensor(u8, {1})}});
  const std::string expecting = axpy + "--expect want.safetensors x=[0,0] ";
  CHECK(has(output(expecting + "y=[1000.001,1]"), "matches"));
  CHECK(has(failure(expecting + "y=[1000,1.05]", 1, "mismatch")["message"], "y[1] is 1.05"));
  for (const char* enough : {"--atol 0.06", "--rtol 0.06", "--mtol 1e-4"})
    output(expecting + "y=[1000,1.05] " + enough);
  failure(expecting + "y=[1000,1.05] --mtol 1e-5", 1, "mismatch");
  failure(expecting + "y=[1000.001,1] --rtol 0 --atol 0", 1, "mismatch");
  failure(expecting + "y=[1000,1] F=f64", 2, "type-mismatch");
  failure(gather + "index=[0] --expect want.safetensors", 2, "invalid-argument");
}

TEST_CASE_FIXTURE(Shell, "--bench reports one run's outputs") {
  const Json result = json(axpy + "x=[0.5] y=[1] --bench --backend cpu --threads 1 --unchecked --fix all");
  CHECK_EQ(result["outputs"]["y"]["data"].dump(), "[1.5]");
  CHECK_GE(result["runs"].get<int>(), 5);
  CHECK_GT(result["run_ms"].get<double>(), 0);
}

TEST_CASE_FIXTURE(Shell, "ir-dump writes every format") {
  const std::vector<std::pair<std::string, std::string>> signs = {{"ir", "kernel pick"},
                                                                  {"lowered", "assert"},
                                                                  {"mlir", "llvm.func"},
                                                                  {"mlir --target vulkan", "spirv.module"},
                                                                  {"mlir --target cuda", "nvvm"},
                                                                  {"llvm", "define"},
                                                                  {"llvm --target cuda", "nvptx64"},
                                                                  {"asm", "kiln_gather_pick"},
                                                                  {"report", "gather"},
                                                                  {"spirv", "\x03\x02\x23\x07"},
                                                                  {"spirv-asm", "OpEntryPoint"},
                                                                  {"glsl", "#version"},
                                                                  {"ptx --arch sm_90", ".target sm_90"}};
  const std::string emit = dump + "--emit ";
  for (const auto& [format, sign] : signs) CHECK_MESSAGE(has(output(emit + format), sign), format);
  CHECK_EQ(output(dump + "--emit ptx -o out.ptx"), "");
  CHECK(has(contents_of(path("out.ptx")), ".entry"));
  CHECK(has(run(dump + "--print-after all").err, "# after "));
  failure(dump + "--emit llvm --target vulkan", 2, "usage");
  failure(dump + "--print-after nothing", 2, "usage");
}

TEST_CASE_FIXTURE(Shell, "in ir-dump a number fixes a param, and a name does not") {
  const std::string text = output(dump + "table=f32[rows,16] n=3");
  CHECK(has(text, "param rows"));
  CHECK_FALSE(has(text, "param width"));
  CHECK_FALSE(has(text, "param n"));
  CHECK_EQ(output(dump + "| ir-dump -"), output(dump));
  CHECK(has(output("ir-dump ln_scale input=f32[length] scale=f32[length]"), "param "));
  failure(dump + "index=i32[4] n=3", 2, "shape-mismatch");
  failure(dump + "table=f32[4]", 2, "shape-mismatch");
  failure(dump + "table=f16[4,4]", 2, "type-mismatch");
}

TEST_CASE_FIXTURE(Shell, "ir-ops describes, checks and times the registry") {
  std::string ids;
  for (const Json& op : json("ir-ops list")) {
    for (const char* key : {"category", "inputs", "outputs", "attributes"}) CHECK(op.contains(key));
    ids += op.at("id").get<std::string>() + " ";
  }
  CHECK(has(ids, "ln_scale ln_scale_backward"));
  CHECK(json("ir-ops show smooth_l1")["defaults"]["reduction"] == "mean");
  CHECK_EQ(json("ir-ops check ln_scale --backend all").size(), 4);
  CHECK(json("ir-ops bench ln_scale")[0]["run_ms"].is_number());
  CHECK(json("ir-ops devices")[1]["status"] == "ok");
  failure("ir-ops chek", 2, "usage");
  failure("ir-ops check nothing", 2, "unknown-name");
  failure("ir-ops check --backend cuda", 3, "unavailable");
}

TEST_CASE_FIXTURE(Shell, "a device is chosen by its number or its name") {
  const Json first = json("ir-ops devices --backend vulkan")[0];
  CHECK(first["device"] == 0);
  for (const char* key : {"keeps_subnormals", "fused_fma", "exact_division"}) CHECK(first[key].is_boolean());
  const std::string name = first["detail"].get<std::string>().substr(1, 6);
  const std::string call = axpy + "x=[1] y=[1] ";
  output(call + "--backend vulkan --device 0");
  output(call + "--backend all --device \"$(echo '" + name + "' | tr a-z A-Z)\"");
  CHECK(has(failure(call + "--backend vulkan --device 99", 3, "unavailable")["fix"], name));
  failure(call + "--backend all --device nothing", 3, "unavailable");
  failure(call + "--backend cpu --device 0", 2, "usage");
  failure(call + "--backend vulkan --cpu x86-64", 2, "usage");
  failure(call + "--backend cpu --cpu nothing", 2, "usage");
#ifdef __x86_64__
  CHECK(has(output("ir-ops devices --cpu x86-64-v2"), "x86-64-v2, 128-bit"));
  CHECK(has(output("ir-eval conv2d --fixture --backend all --cpu x86-64-v2"), "agrees bit for bit"));
#endif
}

TEST_CASE_FIXTURE(Shell, "the manual names every option") {
  const std::string manual = contents_of(source_path("docs/tools.md"));
  for (const std::string tool : {"ir-eval", "ir-dump", "ir-ops"}) {
    CHECK(output(tool + " --version").starts_with(tool));
    std::istringstream help(output(tool + " --help"));
    for (std::string line; std::getline(help, line);) {
      if (line.starts_with("  -"))
        CHECK_MESSAGE(has(manual, "`" + line.substr(2, line.find(' ', 2) - 2)), line);
    }
  }
}

TEST_CASE_FIXTURE(Shell, "the commands of the manual and the README print what they show") {
  std::string manual;
  std::string example;
  SUBCASE("tools") {
    manual = contents_of(source_path("docs/tools.md"));
    example = "scale.kir";
  }
  SUBCASE("performance") {
    manual = contents_of(source_path("docs/performance.md"));
    example = "columns.kir";
  }
  SUBCASE("README") {
    manual = contents_of(source_path("README.md"));
    example = "reverse.kir";
  }
  write(example, code_blocks(manual, "kir")[0]);
  check_transcripts(manual);
}

TEST_CASE_FIXTURE(Shell, "the tools keep compiled code in the user's cache, unless they are told not to") {
  const std::string home = "unset KILN_CACHE_DIR XDG_CACHE_HOME; export HOME=$PWD/home; ";
  for (const std::string tool :
       {"ir-eval add lhs=[1] rhs=[2] --backend cpu", "ir-ops check relu --backend cpu",
        "ir-dump add --fixture --emit spirv --exact -o code.spv"}) {
    output(home + tool + " --no-cache && test ! -e home");
    const std::string with_xdg = home + "XDG_CACHE_HOME=$PWD/xdg ";
    output(with_xdg + tool + " && test ! -e home && ls xdg/kiln/compiled | grep -F .kiln");
    output(home + tool + " && ls home/.cache/kiln/compiled | grep -F .kiln && rm -r home xdg");
  }
}
