// The module that `to_spirv` gives, for a device that is not known.

#include <sstream>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "backends/backends.h"
#include "backends/export/part.h"
#include "backends/spirv/excerpt.h"
#include "backends/spirv/shader.h"
#include "backends/spirv/toolchain.h"
#include "tests/backends/programs.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

/// What follows `marker` on each line that has it.
std::vector<std::string> after(const std::string& text, std::string_view marker) {
  std::vector<std::string> found;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t at = line.find(marker);
    if (at != std::string::npos) found.push_back(line.substr(at + marker.size()));
  }
  return found;
}

Program with_body(std::string_view type, std::string_view body) {
  return parse(
      fmt::format("program p {{ buffer a: read_write {}[4]\n kernel main workgroup(1) groups(1) {{ {} }} }}",
                  type, body));
}

std::string assembly(std::string_view type, std::string_view body) {
  return spirv::to_asm(with_body(type, body), {});
}

TEST_CASE("each entry point's excerpt is a valid module, with its own shared memory and no other's") {
  const std::vector<std::uint32_t> words = to_spirv(parse(R"(program p {
    buffer x: read_write f32[64]
    kernel one workgroup(64) groups(1) { x[local_id.x] = workgroup_sum(x[local_id.x] * 0.5) }
    kernel none workgroup(32) groups(2) { x[global_id.x] += 1.5 }
    kernel two workgroup(2) groups(1) {
      shared a: f32[2]; shared b: f32[2]
      a[local_id.x] = x[local_id.x]; b[local_id.x] = 2; barrier
      x[local_id.x] = a[1 - local_id.x] * b[0]
    }
  })"));
  const std::map<std::string, spirv::Excerpt> excerpts = spirv::excerpts_of(words);
  std::size_t arrays = 0;
  for (const std::string entry : {"kiln_p_none", "kiln_p_one", "kiln_p_two"}) {
    const std::vector<std::uint32_t> alone = spirv::copy_excerpt(words, excerpts.at(entry));
    spirv::validate(alone);
    const std::string text = spirv::disassemble(alone);
    CHECK_EQ(after(text, "OpEntryPoint").size(), 1);
    CHECK_EQ(after(text, "OpVariable %_ptr_Workgroup").size(), arrays++);
  }
}

TEST_CASE("every program is one valid module, the same each time, with an entry point for each kernel") {
  for (const Case& each : all_cases()) {
    const Program program = parse(each.text);
    INFO(program.name());
    const std::vector<std::uint32_t> words = to_spirv(program);
    CHECK_EQ(words.front(), 0x07230203);
    CHECK(words == to_spirv(program));
    const std::size_t kernels = after(program.to_text(), "kernel ").size();
    CHECK_EQ(after(spirv::to_asm(program, {}), "OpEntryPoint GLCompute").size(), kernels);
    CHECK_EQ(after(spirv::to_mlir(program, {}), "spirv.EntryPoint").size(), kernels);
    CHECK_EQ(after(spirv::to_glsl(program, {}), "void main()").size(), kernels);
  }
}

TEST_CASE("a module declares only the capabilities that it uses") {
  using Names = std::vector<std::string>;
  const auto capabilities = [](std::string_view type, std::string_view body) {
    return after(assembly(type, body), "OpCapability ");
  };
  CHECK_EQ(capabilities("u32", "a[0] = u32(i8(a[1]))"), Names{"Shader"});
  CHECK_EQ(capabilities("u8", "a[0] = a[1]"), Names{"Shader", "StorageBuffer8BitAccess"});
  CHECK_EQ(capabilities("i64", "a[0] += 1"), Names{"Shader", "Int64"});
  CHECK_EQ(capabilities("f64", "a[0] *= 0"), Names{"Shader", "Float64", "SignedZeroInfNanPreserve"});
  CHECK_EQ(capabilities("f32", "atomic_add(a[0], 1)"), Names{"Shader", "SignedZeroInfNanPreserve"});
}

TEST_CASE("the optimiser keeps every float operation, and its NoContraction") {
  const std::string text = assembly("f32", "a[0] = fma((a[1] + 1e8) - 1e8, a[2] * 0, f32(f64(a[3]) * 3))");
  for (const char* op : {"OpFAdd", "OpFSub", " Fma "}) CHECK_EQ(after(text, op).size(), 1);
  for (const char* op : {"OpFMul", "OpFConvert"}) CHECK_EQ(after(text, op).size(), 2);
  CHECK_EQ(after(text, "NoContraction").size(), 7);
}

TEST_CASE("no signed remainder is used, since Vulkan leaves it undefined for negative operands") {
  const std::string text = assembly("i32", "a[0] = a[1] % a[2]");
  CHECK_EQ(after(text, "OpSDiv").size(), 1);
  CHECK(after(text, "OpSRem").empty());
  CHECK(after(text, "OpSMod").empty());
}

TEST_CASE("the root of a negative number, which SPIR-V leaves undefined, is not used") {
  const std::string text = assembly("f32", "a[0] = sqrt(a[1])");
  // Nor that of a zero, an infinity or a NaN.
  CHECK_EQ(after(text, "OpFOrdLessThan ").size(), 2);
  CHECK_EQ(after(text, "OpSelect ").size(), 2);
  CHECK_FALSE(has(assembly("f32", "a[0] = abs(a[1])"), "FAbs"));
}

TEST_CASE("a float mode is declared once for each width that the device ties together") {
  const spirv::FloatModes tied = {.round_to_even = {16, 32, 64}};
  const Program program = parse(
      "program p { buffer a: read_write f32[]; kernel k workgroup(1) groups(1) { a[] = f32(f64(a[]) / 3) } "
      "}");
  const std::string text = spirv::disassemble(
      spirv::compile(ir::module_of(program), {}, Target::vulkan(), {.f32 = tied, .f64 = tied}).words);
  CHECK_EQ(after(text, "RoundingModeRTE "), std::vector<std::string>{"16", "32", "64"});
}

TEST_CASE("a barrier orders buffers as well as shared memory") {
  const std::string text = assembly("u32", "a[0] = 1; barrier; a[1] = a[0]");
  const unsigned acquire_release = 0x8;
  const unsigned buffers = 0x40;
  const unsigned shared = 0x100;
  CHECK_EQ(after(text, "OpControlBarrier ").at(0),
           fmt::format("%uint_2 %uint_2 %uint_{}", acquire_release | buffers | shared));
  CHECK_EQ(after(text, "Coherent").size(), 1);
}

constexpr const char* known_device = "vulkan,subgroup=16,invocations=256,+shuffles,+wide_accesses";

/// Invocation `t` has the four elements from `i`.
Program over_neighbours(std::string_view body, std::string_view workgroup = "64",
                        std::string_view type = "f32") {
  return parse(fmt::format(R"(program p {{
    buffer x: read {0}[1024]
    buffer y: read_write {0}[1024]
    kernel k workgroup({1}) groups(1) {{
      let t = local_index
      let i = 4 * t
      {2}
    }}
  }})",
                           type, workgroup, body));
}

TEST_CASE("a workgroup of whole subgroups shuffles, and takes its ids from their lanes") {
  const CompileOptions known = {.arch = known_device};
  const std::string sum = "y[t] = workgroup_sum(x[local_id.y], 16)";
  const std::string text = spirv::to_asm(over_neighbours(sum, "8, 4"), known);
  CHECK_EQ(after(text, "OpGroupNonUniformShuffleXor ").size(), 4);
  CHECK_EQ(after(text, " LocalSize ").at(0), "32 1 1");
  for (const char* word : {"OpControlBarrier", "_ptr_Workgroup", "BuiltIn LocalInvocation"})
    CHECK_FALSE(has(text, word));
  CHECK(has(spirv::to_glsl(over_neighbours(sum), known), "subgroupShuffleXor"));

  CHECK_FALSE(
      has(spirv::to_asm(over_neighbours("y[t] = workgroup_sum(x[t], 8)", "24"), known), "NonUniform"));
  CHECK_FALSE(has(spirv::to_asm(over_neighbours(sum), {}), "NonUniform"));
  const exporting::Part part = spirv::to_export(ir::module_of(over_neighbours(sum)), known);
  CHECK_EQ(part.features, std::vector<std::string>{"shaderSignedZeroInfNanPreserveFloat32"});
}

TEST_CASE("neighbours are one access on a device that is known") {
  const std::string body = R"(
    shared s: f32[256]
    unroll for j in 0..4 { s[i + j] = x[i + j] }
    barrier
    unroll for j in 0..4 { y[i + j] = s[252 - i + j] })";
  const std::vector<std::uint32_t> words = to_spirv(over_neighbours(body), {.arch = known_device});
  const std::string text = spirv::disassemble(words);
  CHECK_EQ(after(text, "OpLoad %v4float").size(), 2);
  CHECK(after(text, "OpLoad %float").empty());
  CHECK_EQ(after(text, "OpCompositeConstruct %v4float").size(), 2);
  CHECK_EQ(after(text, " Aliased").size(), 1);
  CHECK_FALSE(has(spirv::disassemble(to_spirv(over_neighbours(body))), "v4float"));

  const Program halves = over_neighbours("unroll for j in 0..8 { y[2 * i + j] = x[2 * i + j] }", "64", "f16");
  CHECK_EQ(after(spirv::to_asm(halves, {.arch = known_device}), "OpLoad %v4uint").size(), 1);
}

TEST_CASE("vectors do not pad shared memory past a limit") {
  const auto shared_bytes = [](int others) {
    const Program program = over_neighbours(fmt::format(R"(
      shared s: f32[256]; shared a: f32[{}]; shared b: f32[1]
      unroll for j in 0..4 {{ s[i + j] = x[t] }}
      a[t] = 1
      if t == 0 {{ b[0] = 2 }}
      barrier
      y[t] = s[t] + a[63 - t] + b[0])",
                                                        others));
    return spirv::compile(ir::module_of(program), {.arch = known_device}).interface.kernels[0].shared_bytes;
  };
  CHECK_EQ(shared_bytes(65), 1024 + 272 + 16);
  CHECK_EQ(shared_bytes(4096 - 257), 16'384);
}

TEST_CASE("names that GLSL reserves do not reach it bare") {
  const Program program = parse(R"(program main {
    buffer float: read f32[1]; buffer gl_Position: write f32[1]; buffer a__b: write f32[1]
    kernel void workgroup(1) groups(1) {
      shared uint: f32[1]
      uint[0] = float[0]; gl_Position[0] = uint[0]; a__b[0] = 1
    }
  })");
  const std::string text = spirv::to_glsl(program, {});
  for (const char* name :
       {"} buffer_float", "} buffer_gl_Position", "} buffer_a_b", "float shared_uint[1];"}) {
    CHECK_EQ(after(text, name).size(), 1);
  }
}

}  // namespace
}  // namespace kiln::test
