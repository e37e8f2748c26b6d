// What makes code fast on a GPU: that it is in the PTX, and that on either kind of GPU it changes no result.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>

#include <fmt/format.h>
#include <kiln/emit.h>
#include <kiln/evaluate.h>
#include <kiln/registry.h>

#include "tests/backends/ptxas.h"
#include "tests/backends/workloads.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

/// Invocation `t` has the four elements from `i`.
std::string ptx_for(const std::string& body, const std::string& type = "f32") {
  return to_ptx(parse(fmt::format(R"(program p {{
    param m: u32
    param n: u32
    buffer x: read {0}[n]
    buffer rows: read {0}[m, n]
    buffer y: read_write {0}[n]
    kernel k workgroup(64) groups(ceil_div(n, 256), m) {{
      shared s: {0}[256]
      let t = local_index
      let i = 4 * global_id.x
      {1}
    }}
  }})",
                                  type, body)));
}

TEST_CASE("four neighbours are one access, however they are guarded") {
  for (const char* body : {
           "if i + 3 < n { unroll for j in 0..4 { y[i + j] = x[i + j] * 2 } }",
           "unroll for j in 0..4 { y[i + j] = x[i + j] * 2 }",
           "unroll for j in 0..4 { if i + j < n { y[i + j] = x[i + j] + y[i + j] } }",
           "unroll for j in 0..4 { y[i + 3 - j] = i + j <= n - 1 ? x[i | j] : 1 }",
           "unroll for j in 0..4 { if u64(i + j) < u64(n) { y[i64(i) + i64(j)] = rows[group_id.y, i + j] } }",
           "for c in 4 * t..n step 256 { unroll for j in 0..4 { y[c + j] = x[(c + j) % 96] }\nbarrier }",
       }) {
    INFO(std::string(body));
    const std::string ptx = ptx_for(body);
    CHECK(has(ptx, wide_load));
    CHECK(has(ptx, wide_store));
    CHECK(has(ptx, "ld.global.nc.b32"));  // For arguments that are not aligned.
  }
  CHECK(has(ptx_for("unroll for j in 0..8 { if i < n / 2 { y[2 * i + j] = x[2 * i + j] } }", "f16"),
            "ld.global.nc.v"));
  CHECK(has(ptx_for("unroll for j in 0..4 { y[i + j] = x[i + j] * 2 }", "f64"), "ld.global.nc.v2.b64"));
}

TEST_CASE("shared memory needs no test of its alignment") {
  const std::string ptx = ptx_for(R"(
    unroll for j in 0..4 { s[4 * t + j] = f32(t + j) }
    barrier
    let o = 252 - 4 * t
    y[t] = s[o] * s[o + 1] + s[o + 2] * s[o + 3])");
  CHECK_EQ(occurrences(ptx, "st.shared"), 1);
  CHECK_EQ(occurrences(ptx, "ld.shared"), 1);
  CHECK_EQ(occurrences(ptx, "bar.sync"), 1);
}

TEST_CASE("accesses stay apart where joining them could be wrong") {
  for (const char* body : {
           "unroll for j in 0..4 { y[i + j + 1] = x[i + j + 1] }",
           "unroll for j in 0..4 { y[3 * t + j] = x[3 * t + j] }",
           "unroll for j in 0..3 { y[i + j] = x[i + j] }",
           "unroll for j in 0..4 { if t != j { y[i + j] = x[i + j] } }",
           "unroll for j in 0..4 { y[i + j] = y[i + j] + y[m] + 1\nbarrier }",
       }) {
    INFO(std::string(body));
    CHECK_FALSE(has(ptx_for(body), ".v4."));
  }
}

TEST_CASE("a workgroup operation within a warp needs no memory") {
  for (const char* value : {"workgroup_sum(v, 32)", "workgroup_max(v, 8)", "workgroup_scan(v, 16)",
                            "workgroup_shuffle(v, t * 3, 32)"}) {
    const std::string ptx = ptx_for(fmt::format("let v = x[t]\ny[t] = {}", value));
    CHECK(has(ptx, shuffle));
    CHECK_FALSE(has(ptx, ".shared"));
    CHECK_FALSE(has(ptx, "bar.sync"));
  }
  const std::string whole = ptx_for("y[t] = workgroup_sum(x[t])");
  CHECK_EQ(occurrences(whole, "shfl.sync.bfly"), 5);
  CHECK_EQ(occurrences(whole, "bar.sync"), 2);
}

/// Four accesses to neighbouring elements of the sixteen that an invocation owns, as statements.
std::vector<std::string> random_accesses(std::mt19937_64& random, const std::string& type) {
  const auto pick = [&](const std::vector<std::string>& choices) {
    return choices[random() % choices.size()];
  };
  const std::string array = pick({"x", "y", "y", "y", "s"});
  const std::string base = pick({"own", "own", "own", "own + shift", "own + (u32(x[0]) & 4)"});
  const std::uint64_t first = random() % 8 == 0 ? random() % 8 : random() % 2 * 4;
  const std::string guard =
      pick({"true", "true", "{0} < n", "{0} <= n", "!(n <= {0}) && t != 1", "i32({0}) - 8 < i32(n)",
            "u64({0}) >= u64(n) || t == 3", "{0} + 2 < n", "({0}) % 12 < 8", "({0}) / 6 < 9"});
  const bool stores = array != "x" && random() % 2 == 0;
  std::vector<std::string> statements;
  for (std::uint64_t j = 0; j < 4; ++j) {
    const std::string index = fmt::format("{} + {}", base, first + j);
    const std::string element = fmt::format("{}[{}]", array, index);
    statements.push_back(fmt::format("if {} {{ {} }}\n", fmt::format(fmt::runtime(guard), index),
                                     stores ? fmt::format("{} = {}(seen); seen += 7", element, type)
                                            : fmt::format("seen = seen * 31 + u32({})", element)));
  }
  if (random() % 3 == 0) std::swap(statements[random() % 4], statements[random() % 4]);
  if (random() % 6 == 0) statements.push_back(statements[random() % 4]);
  return statements;
}

/// A few such runs, shuffled into each other, so that loads and stores of one element meet in every order.
std::string random_access_program(std::uint64_t seed, const std::string& type) {
  std::mt19937_64 random(seed);
  std::string body;
  for (int round = 0; round < 3; ++round) {
    std::vector<std::vector<std::string>> runs(1 + random() % 3);
    for (std::vector<std::string>& run : runs) run = random_accesses(random, type);
    while (!runs.empty()) {
      std::vector<std::string>& run = runs[random() % runs.size()];
      body += run.back();
      run.pop_back();
      std::erase(runs, std::vector<std::string>());
    }
  }
  return fmt::format(R"(program p {{
    param n: u32
    param shift: u32
    buffer x: read {0}[128]
    buffer y: read_write {0}[128]
    buffer digest: write u32[8]
    kernel k workgroup(8) groups(1) {{
      shared s: {0}[128]
      let t = local_index
      let own = 16 * t
      var seen = t
      for j in 0..16 {{ s[own + j] = x[127 - own - j] }}
      for trip in 0..min(n, 2) {{
        {1}
      }}
      for j in 0..16 {{ seen = seen * 31 + u32(s[own + j]) }}
      digest[t] = seen
    }}
  }})",
                     type, body);
}

/// A copy on the device that starts `offset` elements into its allocation.
Tensor placed(const Device& on, const Tensor& tensor, std::int64_t offset) {
  const auto size = static_cast<std::int64_t>(tensor.size());
  Tensor copy =
      on.zeros(tensor.dtype(), {size + offset}).slice(0, offset, size + offset).reshape(tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

/// Runs `test` on each GPU that is not left out.
void on_gpus(const std::function<void(const Device&)>& test) {
  for (const std::string backend : {"cuda", "vulkan"}) {
    INFO(backend);
    if (!is_left_out(backend)) test(device(backend));
  }
}

void check_random_accesses(const Device& gpu) {
  const std::uint64_t quick = gpu.name() == "cuda" ? 30 : 6;  // Lavapipe compiles slowly.
  const std::uint64_t count = std::getenv("KILN_FULL_TESTS") != nullptr ? 400 : quick;
  std::uint64_t wide = 0;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    const DType type = std::array{u32, u32, u32, u8, u16, u64}.at(seed % 6);
    const std::string text = random_access_program(seed, std::string(name_of(type)));
    INFO(text);
    const Program program = parse(text);
    if (seed < quick && type == u32) wide += has(to_ptx(program), "global.v4") ? 1 : 0;
    const Executable compiled = gpu.compile(program);
    const Tensor x = random_tensor(type, {128}, seed);
    const Tensor y = random_tensor(type, {128}, seed + 1);
    for (const auto& [n, shift, x_offset, y_offset] : std::vector<std::array<int, 4>>{{68, 0, 0, 0},
                                                                                      {48, 4, 0, 16},
                                                                                      {69, 4, 0, 0},
                                                                                      {34, 0, 0, 0},
                                                                                      {68, 3, 0, 0},
                                                                                      {68, 0, 1, 0},
                                                                                      {68, 4, 0, 2}}) {
      INFO("n=", n, " shift=", shift, ", at ", x_offset, " and ", y_offset);
      const Launch launch = compiled.bind(
          {{"n", n}, {"shift", shift}, {"x", placed(gpu, x, x_offset)}, {"y", placed(gpu, y, y_offset)}});
      launch.start();
      launch.wait();
      const TensorMap actual = {{"y", launch.outputs()["y"].to_host()},
                                {"digest", launch.outputs()["digest"].to_host()}};
      CHECK_EQ(difference(actual, evaluate(program, {{"n", n}, {"shift", shift}, {"x", x}, {"y", y}})), "");
    }
  }
  CHECK_GE(wide, quick / 6);
}

TEST_CASE("wide accesses change no result, wherever the tensors start and whatever the sizes") {
  on_gpus(check_random_accesses);
}

TEST_CASE("a wide access reports a stray one, and touches nothing outside") {
  const Program program = parse(R"(program p {
    param n: u32
    buffer x: read f32[n]
    buffer y: write f32[n]
    kernel k workgroup(4) groups(1) {
      unroll for j in 0..4 { y[4 * local_index + j] = x[4 * local_index + j] }
    }
  })");
  on_gpus([&](const Device& gpu) {
    const Executable compiled = gpu.compile(program);
    const Tensor whole = random_tensor(f32, {16}, 1);
    CHECK_EQ(difference(compiled.run({{"x", whole}}), {{"y", whole}}), "");
    for (const std::int64_t n : {12, 13, 15}) {
      CHECK(error_of([&] { compiled.run({{"x", random_tensor(f32, {n}, 1)}}); }).code ==
            ErrorCode::out_of_bounds);
    }
  });
}

TEST_CASE("vectors of every type pass through buffers and shared memory") {
  for (const DType type : {boolean, i8, u16, f16, bf16, i32, f32, i64, f64}) {
    const Program program = parse(fmt::format(R"(program p {{
      buffer x: read {0}[256]
      buffer y: write {0}[256]
      buffer pairs: write {0}[32]
      kernel k workgroup(16) groups(1) {{
        shared s: {0}[256]
        let t = local_index
        unroll for j in 0..16 {{ s[16 * t + j] = x[16 * t + 15 - j] }}
        barrier
        s[17 * t] = x[t]
        barrier
        unroll for j in 0..16 {{ y[16 * t + j] = s[240 - 16 * t + j] }}
        unroll for j in 0..2 {{ pairs[2 * t + j] = s[6 * t + 1 - j] }}
      }}
    }})",
                                              name_of(type)));
    INFO(std::string(name_of(type)));
    const Arguments arguments = {{"x", random_tensor(type, {256}, 1)}};
    on_gpus([&](const Device& gpu) {
      CHECK_EQ(difference(gpu.compile(program).run(arguments), evaluate(program, arguments)), "");
    });
  }
}

// CMake also runs this with lavapipe's other subgroup sizes.
TEST_CASE("shuffles keep the order of combination, in whole and in partial subgroups") {
  if (const char* bits = std::getenv("LP_NATIVE_VECTOR_WIDTH")) {
    CHECK_EQ(32 * device("vulkan").target().subgroup_size(), std::stoi(bits));
    CHECK(device("vulkan").target().has(Target::Feature::shuffles));
  }
  for (const auto& [workgroup, run] : std::vector<std::pair<const char*, int>>{{"7", 1},
                                                                               {"12", 4},
                                                                               {"24, 2", 16},
                                                                               {"1, 96", 32},
                                                                               {"100", 2},
                                                                               {"6, 4, 4", 8},
                                                                               {"320", 64},
                                                                               {"1024", 512}}) {
    INFO(std::string(workgroup));
    const Program program = parse(fmt::format(R"(program p {{
      buffer x: read f32[1024]
      buffer out: write f64[1024, 8] = 0
      kernel k workgroup({0}) groups(1) {{
        let i = local_index
        let v = x[i] * 1000 + f32(local_id.x + 3 * local_id.y + 7 * global_id.z)
        out[i, 0] = f64(workgroup_sum(v)); out[i, 1] = workgroup_sum(f64(v) / 3, {1})
        out[i, 2] = f64(workgroup_min(i64(v) << 30)); out[i, 3] = f64(workgroup_max(v, {1}))
        out[i, 4] = f64(workgroup_scan(v)); out[i, 5] = f64(workgroup_scan(v, {1}))
        out[i, 6] = f64(workgroup_shuffle(v, i ^ 33, {1})); out[i, 7] = f64(workgroup_shuffle(v, i * 5 + 3, {1}))
      }}
    }})",
                                              workgroup, run));
    const Arguments arguments = {{"x", random_tensor(f32, {1024}, 1)}};
    on_gpus([&](const Device& gpu) {
      CHECK_EQ(difference(gpu.compile(program).run(arguments), evaluate(program, arguments)), "");
    });
  }
}

OpInputs specs(const std::map<std::string, std::string>& texts) {
  OpInputs result;
  for (const auto& [name, text] : texts) result.emplace(name, TensorSpec::parse("f32[" + text + "]"));
  return result;
}

TEST_CASE("the benchmark's ops have wide accesses and shuffles, and spill nothing" *
          doctest::test_suite("ptxas")) {
  std::vector<Workload> workloads = headline_workloads();
  workloads.push_back({"matmul", {{"lhs", "m,k"}, {"rhs", "k,n"}}, {}, {wide_load, wide_store, wide_shared}});
  std::vector<std::string> archs = {"sm_90"};
  if (std::getenv("KILN_FULL_TESTS") != nullptr) archs = {"sm_80", "sm_89", "sm_90", "sm_100", "sm_120"};
  for (const Workload& each : workloads) {
    const OpProgram op = each.built_for(Target::cuda());
    for (const std::string& arch : archs) {
      INFO(each.op, " of ", each.inputs.begin()->second, " for ", arch);
      const std::string ptx = to_ptx(op.program(), {.arch = arch});
      // From sm_100 on, LLVM spells 128 bits as two words of 64.
      for (const std::string_view instruction : each.instructions) {
        if (arch == "sm_90") CHECK_MESSAGE(has(ptx, instruction), instruction);
      }
      const std::size_t kernels = occurrences(ptx, ".entry ");
      CHECK_EQ(occurrences(ptx, ".reqntid "), kernels);
      const std::string report = assemble(ptx, arch, true);
      INFO(report);
      CHECK_EQ(occurrences(report, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"),
               kernels);
    }
  }
}

// A size that is a name is tiled as a large one, so small matrices reach the large tiles.
TEST_CASE("products of every tile, in one part and in several, match a loop") {
  struct Sizes {
    std::int64_t rows, columns, depth;
    std::string lhs, rhs;
  };
  const std::vector<Sizes> all = {{132, 136, 20, "m,k", "k,n"},       {131, 70, 301, "m,k", "k,n"},
                                  {64, 132, 12, "64,12", "12,n"},     {70, 64, 9, "m,9", "9,64"},
                                  {5, 40, 1100, "5,1100", "1100,40"}, {2, 3, 40'000, "2,k", "k,3"},
                                  {1, 132, 300, "1,k", "k,n"},        {37, 1, 1030, "m,k", "k,1"}};
  for (const auto& [rows, columns, depth, lhs, rhs] : all) {
    // Small integers, so every order of addition gives the same bits.
    const Tensor left = random_tensor(f32, {rows, depth}, 1).cast(i8).cast(f32);
    const Tensor right = random_tensor(f32, {depth, columns}, 2).cast(i8).cast(f32);
    const Tensor expected(f32, {rows, columns});
    const float* const x = left.data<float>().data();
    const float* const y = right.data<float>().data();
    float* const out = expected.data<float>().data();
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      for (std::int64_t step = 0; step < depth; ++step)
        out[at] += x[at / columns * depth + step] * y[step * columns + at % columns];
    }
    for (const auto& [backend, target] : std::vector<std::pair<std::string, Target>>{
             {"reference", Target::cuda()}, {"cuda", Target::cuda()}, {"vulkan", Target::vulkan()}}) {
      if (backend != "reference" && is_left_out(backend)) continue;
      INFO(fmt::format("[{}] by [{}], {} deep, on {}", lhs, rhs, depth, backend));
      const OpProgram op(registry().at("matmul"), specs({{"lhs", lhs}, {"rhs", rhs}}), {},
                         {.target = target});
      const Arguments arguments = op.arguments(to_inputs({{"lhs", left}, {"rhs", right}}));
      CHECK_EQ(difference(run_on(backend, op.program(), arguments), {{"out", expected}}), "");
    }
  }
}

TEST_CASE("the manual's kernel gets what the manual says") {
  const std::string page = contents_of(source_path("docs/gpu.md"));
  const std::size_t start = page.find("program row_energy");
  const Program program = parse(page.substr(start, page.find("```", start) - start));
  const std::string ptx = to_ptx(program);
  for (const std::string_view instruction : {wide_load, shuffle})
    CHECK_MESSAGE(has(ptx, instruction), instruction);
  for (const char* instruction : {"atom.", "bar.sync", ".shared"}) CHECK_FALSE(has(ptx, instruction));
  const Tensor x = Tensor::of<float>({1, 2, 3, 4, 5, 6, 7, 8}, {2, 4});
  CHECK_EQ(check_everywhere(program, {{"x", x}})["energy"].to_vector<float>(), std::vector<float>{30, 174});
}

}  // namespace
}  // namespace kiln::test
