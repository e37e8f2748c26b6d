// Whatever the tools are given, they answer with a result or with an error that says what to do.

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/files.h>

#include "tests/tools/shell.h"

using namespace kiln;
using namespace kiln::test;

namespace {

const std::string axpy = "ir-eval \"$P/axpy.kir\" y=[1] ";
const std::string numpy_files = "\"$P\"/../ir/data/";

std::string program(std::string_view declarations, std::string_view body, int workgroup = 1) {
  return fmt::format(
      "program p {{ param n: u32 = 3; buffer out: write u32[{0}] = 0\n{1}\n"
      "kernel k workgroup({0}) groups(1) {{ let i = local_index\n{2}\n}} }}",
      workgroup, declarations, body);
}

std::string with_memory(int megabytes) { return fmt::format("ulimit -v {}; ", megabytes * 1024); }

/// The least address space, to 4 MB, in which the tools run a tiny program. Their libraries take nearly all.
int min_memory(const Shell& shell) {
  int low = 0;
  int high = 2048;
  while (high - low > 4) {
    const int middle = (low + high) / 2;
    (shell.run(with_memory(middle) + axpy + "x=[1]").status == 0 ? high : low) = middle;
  }
  return high;
}

}  // namespace

TEST_CASE_FIXTURE(Shell, "a file of the wrong type or kind is told how to change") {
  write_npy(path("doubles.npy"), Tensor::of({1.0}));
  for (const std::string& file : {std::string("doubles.npy"), numpy_files + "scalar.npy"}) {
    CHECK(has(failure(fmt::format("{}x={}", axpy, file), 2, "type-mismatch")["fix"], ".astype(\"float32\")"));
  }
  CHECK(has(failure(axpy + "F=i32 x=" + numpy_files + "scalar.npy", 2, "type-mismatch")["fix"],
            ".astype(\"int32\")"));
  for (const auto& [file, kind] : std::vector<std::pair<std::string, std::string>>{
           {"object.npy", "object"}, {"structured.npy", "structured"}}) {
    CHECK(has(failure(fmt::format("{}x={}{}", axpy, numpy_files, file), 2, "invalid-file")["message"], kind));
  }
}

TEST_CASE_FIXTURE(Shell, "files that are often given by mistake are named for what they are") {
  using namespace std::string_literals;
  const std::string padding(300, 'x');
  for (const auto& [contents, kind] : std::vector<std::pair<std::string, std::string>>{
           {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 548105171\n",
            "Git LFS pointer"},
           {"GGUF\3\0\0\0"s + padding, "GGUF"},
           {"PK\3\4" + std::string(26, '\1') + "model/data.pkl" + padding, "PyTorch"},
           {"\x80\2\x8a\nl\xfc\x9c" + padding, "PyTorch"}}) {
    for (const char* name : {"w.safetensors", "w.npy", "w.npz", "w.bin", "w.json"}) {
      write(name, contents);
      CHECK_MESSAGE(has(failure(axpy + "x=" + name, 2, "invalid-file")["message"], kind), name, " ", kind);
    }
  }
  write("cut.npz", contents_of(source_path("tests/ir/data/archive.npz")).substr(0, 150));
  CHECK(has(failure(axpy + "x=cut.npz", 2, "invalid-file")["message"], "not a whole .npz"));
}

TEST_CASE_FIXTURE(Shell, "a sharded checkpoint is read through its index") {
  write_safetensors(path("one.safetensors"), {{"x", Tensor::of<float>({5})}});
  write_safetensors(path("two.safetensors"),
                    {{"lhs", Tensor::of<float>({1})}, {"rhs", Tensor::of<float>({2})}});
  const auto index = [&](const std::string& shard_of_x) {
    return write("model.safetensors.index.json",
                 fmt::format(R"({{"metadata": {{"total_size": 12}}, "weight_map":
      {{"x": "{}", "lhs": "two.safetensors", "rhs": "two.safetensors"}}}})",
                             shard_of_x));
  };
  CHECK_EQ(SafetensorsFile(index("one.safetensors")).names(), std::vector<std::string>{"x", "lhs", "rhs"});
  CHECK_EQ(data("ir-eval add lhs=model.safetensors.index.json:x rhs=model.safetensors.index.json", "out"),
           "[7.0]");
  CHECK(has(failure(axpy + "x=" + index("two.safetensors"), 2, "invalid-file")["message"], "lacks tensor"));
  CHECK(has(failure(axpy + "x=" + index("../one.safetensors"), 2, "invalid-file")["message"], "outside"));
  CHECK(has(run(axpy + "x=" + index("three.safetensors")).err, "three.safetensors"));
}

TEST_CASE_FIXTURE(Shell, "a limit on steps holds on a device too") {
  write("p.kir", program("", "var j = 0; while j != n { j += 2 }; out[0] = j"));
  failure("ir-eval p.kir --backend cpu --max-steps 100", 1, "step-limit");
  CHECK_EQ(data("ir-eval p.kir n=20 --backend cpu --max-steps 100", "out"), "[20]");
}

TEST_CASE_FIXTURE(Shell, "beside an f64, a bare number keeps its digits") {
  CHECK_EQ(data("ir-eval sgd weight=f64:[1] grad=f64:[1] lr=0.1", "out"), "[0.9]");
}

TEST_CASE_FIXTURE(Shell, "a full disk and a folder that cannot be written are errors") {
  output("ln -s /dev/full full.safetensors");
  CHECK(has(failure(axpy + "x=[1] -o full.safetensors", 2, "io")["fix"], "make room"));
  CHECK(has(failure("ir-dump \"$P/axpy.kir\" -o /dev/full", 2, "io")["fix"], "make room"));
  CHECK_EQ(run(axpy + "x=[1] >/dev/full").status, 2);
  // Not even root can make a file there.
  for (const char* place : {"/proc/out.safetensors", "/proc/out/"})
    failure(axpy + "x=[1] -o " + place, 2, "io");
}

TEST_CASE_FIXTURE(Shell, "each limit is refused in little memory") {
  std::string ones;
  for (int i = 0; i < 4'000'000; ++i) ones += "1,";
  const int least = min_memory(*this);
  const std::string eval = with_memory(least + 100) + "ir-eval ";
  for (const std::string& text :
       {program("", "out[0] = " + std::string(8'000'000, '(')),
        program("buffer b: write u8[" + ones + "]", ""), program("buffer b: write u8[65536, 65536] = 0", ""),
        program("buffer b: write u8[n * 20000, n * 30000] = 0", ""),
        program("buffer b: write f32[1000000000] = 1; kernel wide workgroup(1024) groups(n * 2000000) {}",
                ""),
        program("", "", 1025), program("", "shared s: f32[1000000000]"),
        program("", "var s: f32[1000000000] = 0")}) {
    CAPTURE(text.substr(0, 150));
    failure(eval + write("p.kir", text), 2, "limit-exceeded");
  }
  for (const std::string& text :
       {write("p.kir", std::string((64 << 20) + 1, ' ')), std::string("- </dev/zero")})
    failure(with_memory(least + 250) + "ir-eval " + text, 2, "limit-exceeded");

  std::string header = R"({"__metadata__":[)" + ones + ones + "1]}";
  for (int i = 0; i < 8; ++i) header.insert(i, 1, static_cast<char>((header.size() - i) >> (8 * i)));
  failure(eval + "add lhs=" + write("wide.safetensors", header), 2, "unknown-name");
}

TEST_CASE_FIXTURE(Shell, "running out of memory is an error, wherever it happens") {
  const int least = min_memory(*this);
  write("large.kir", program("buffer b: write f32[n * 100000000] = 1", ""));
  std::string statements;
  for (int i = 0; i < 600; ++i) statements += fmt::format("out[i] += n * {}\n", i);
  write("long.kir", program("", statements, 64));
  for (const char* backend : {"reference", "cpu"}) {
    failure(with_memory(least + 200) + "ir-eval large.kir --backend " + backend, 2, "out-of-memory");
  }
  // As the room grows, the failure moves from the parser through the passes to LLVM, and then there is none.
  int room = least;
  for (; room < least + 200; room += 2) {
    const Result result = run(with_memory(room) + "ir-eval long.kir --backend cpu --json");
    if (result.status == 0) break;
    REQUIRE_MESSAGE(result.status == 2, result.err);
    CHECK(result.json()["error"]["code"] == "out-of-memory");
  }
  CHECK_GT(room, least);
  CHECK_LT(room, least + 200);
}

TEST_CASE_FIXTURE(Shell, "a kernel that is too large to optimise gives the same results") {
  std::string body = "var sum = 0\n";
  for (int k = 0; k < 900; ++k)
    body += fmt::format("if (i + {0}) % 7 < n {{ sum += table[(i * {0}) % 3] }}\n", k);
  write("huge.kir", program("buffer table: read u32[n]", body + "out[i] = sum", 64));
  CHECK(has(output("ir-dump huge.kir --emit llvm"), "optnone"));
  std::vector<int> expected(64);
  for (int i = 0; i < 64; ++i) {
    for (int k = 0; k < 900; ++k) expected[i] += (i + k) % 7 < 3 ? 10 + i * k % 3 : 0;
  }
  CHECK_EQ(data("ir-eval huge.kir table=[10,11,12] --backend cpu", "out"), Json(expected).dump());
}

TEST_CASE_FIXTURE(Shell, "the user's names and messages stay text") {
  using namespace std::string_literals;
  const std::string message = "MARK\" \\ \n#version 100 */ // \0 é %s {} \r"s;
  write("names.kir", fmt::format(R"(program main {{
    param gl_Layer: u32 = 1; param in: u32 = 2; param WARP_SZ: u32 = 3
    buffer float: write u32[1]; buffer gl_Position: write u32[1]; buffer a__b: write u32[1]
    require gl_Layer > 0, {0}
    kernel main workgroup(1) groups(1) {{
      shared uniform: u32[1]; var sampler: u32[2] = 5
      region {0} {{ assert gl_Layer == 1, {0}; uniform[0] = in; float[0] = uniform[0] * sampler[gl_Layer] }}
    }}
    kernel memcpy workgroup(1) groups(1) {{ let void = WARP_SZ; gl_Position[0] = void; a__b[0] = float[0] + void }}
  }})",
                                 R"("MARK\" \\ \n#version 100 */ // \x00 é %s {} \r")"));

  for (const char* format : {"mlir", "mlir --target vulkan", "mlir --target cuda", "llvm",
                             "llvm --target cuda", "asm", "report", "spirv", "spirv-asm", "glsl", "ptx"}) {
    CHECK_FALSE_MESSAGE(has(output("ir-dump names.kir --emit "s + format), "\n#version 100"), format);
  }
  for (const std::string eval : {"ir-eval names.kir", "ir-dump names.kir --emit ir | ir-eval -"}) {
    CHECK_EQ(data(eval + " --backend all", "a__b"), "[13]");
    CHECK(failure(eval + " gl_Layer=0", 2, "requirement-failed")["message"] == message);
  }
  CHECK_EQ(data("ir-dump names.kir --emit lowered | ir-eval -", "a__b"), "[13]");
  for (const char* backend : {"reference", "cpu", "vulkan"}) {
    const Json error = failure("ir-eval names.kir gl_Layer=2 --backend "s + backend, 1, "assertion");
    CHECK(has(error["message"], message));
    CHECK(has(error["context"], "MARK"));
  }
}
