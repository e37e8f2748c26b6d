// `tile_product` on Vulkan. CMake also runs this where the driver and the validation layer both know
// cooperative matrices, and then sets KILN_TEST_MATRIX_UNITS.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "backends/spirv/instructions.h"
#include "backends/spirv/shader.h"
#include "tests/backends/workloads.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

struct Shape3 {
  int rows, columns, depth, invocations;
  bool transposes_left = false, transposes_right = false;
};

/// Three steps along the depth, with `between` after each.
Program product_of(DType type, const Shape3& s, const std::string& between = "") {
  const auto side = [](const char* name, bool transposed, int rows, int columns) {
    return fmt::format("{}: T[{}, {}]", name, transposed ? columns : rows, transposed ? rows : columns);
  };
  return parse(fmt::format(
      R"(program p {{
    type T = {0}
    param steps: u32 = 3
    buffer x: read T[{2}, 3 * {4}]
    buffer w: read T[3 * {4}, {3}]
    buffer y: write {1}[{2}, {3}]
    kernel k workgroup({5}) groups(1) {{
      shared {6}
      shared {7}
      tile sums: {1}[{2}, {3}] = 1
      for s in 0..steps {{
        parallel for i in 0..{2}, j in 0..{4} {{ a[{8}] = x[i, s * {4} + j] }}
        parallel for i in 0..{4}, j in 0..{3} {{ b[{9}] = w[s * {4} + i, j] }}
        barrier
        tile_product(sums, {10}, {11})
        barrier
        {12}
      }}
      parallel for i in 0..{2}, j in 0..{3} {{ y[i, j] = sums[i, j] }}
    }}
  }})",
      name_of(type), type == f16 ? "f32" : "i32", s.rows, s.columns, s.depth, s.invocations,
      side("a", s.transposes_left, s.rows, s.depth), side("b", s.transposes_right, s.depth, s.columns),
      s.transposes_left ? "j, i" : "i, j", s.transposes_right ? "j, i" : "i, j",
      s.transposes_left ? "transpose(a)" : "a", s.transposes_right ? "transpose(b)" : "b", between));
}

/// Whole numbers, so that every way of rounding gives the same bits.
Tensor whole_numbers(DType type, Shape shape, std::uint64_t seed) {
  return random_tensor(type == f16 ? i8 : type, std::move(shape), seed).cast(type);
}

/// How many of each instruction a device with these matrices gets.
struct Counts {
  std::ptrdiff_t products, stores;
};

Counts counts_of(const Program& program, const CompileOptions& options = {},
                 const std::string& shared = "32768") {
  const Target target =
      Target::named("vulkan,invocations=1024,+shuffles,+wide_accesses,+matrix_units,shared=" + shared);
  const spirv::Profile profile = {.matrices = {{f16, f16, f32, 16, 8, 8}, {f16, f16, f32, 16, 16, 16}}};
  const spirv::Listing listing(spirv::compile(ir::module_of(program), options, target, profile).words);
  const auto count = [&](std::uint32_t opcode) {
    return std::ranges::count(listing.instructions, opcode, &spirv::Instruction::opcode);
  };
  return {count(4459), count(4458)};
}

TEST_CASE("a product takes the largest shape that is listed, unless it must be exact or memory is full") {
  // Each of four subgroups has 2 by 2 matrices, in a loop along the depth.
  const Program program = product_of(f16, {64, 64, 32, 128});
  const Counts counts = counts_of(program, {.unchecked = true});
  CHECK_EQ(counts.products, 4);
  CHECK_GT(counts.stores, 0);
  CHECK_EQ(counts_of(program, {.exact = true}).products, 0);
  CHECK_EQ(counts_of(product_of(i8, {64, 64, 32, 128})).products, 0);
  CHECK_EQ(counts_of(product_of(f16, {64, 64, 64, 128}), {}, "16384").products, 0);
}

TEST_CASE("exp2 and casts to bf16 are expanded beside them") {
  const std::string between =
      "parallel for i in 0..32, j in 0..32 { sums[i, j] = f32(bf16(exp2(sums[i, j]))) }";
  CHECK_GT(counts_of(product_of(f16, {32, 32, 16, 64}, between)).products, 0);
}

TEST_CASE("the library's products leave them room in shared memory") {
  const Target target = Target::named("vulkan,invocations=1024,+matrix_units,shared=49152");
  for (const Workload& each : {Workload{"linear", {{"input", "4096,768"}, {"weight", "3072,768"}}},
                               Workload{"matmul", {{"lhs", "1024,1024"}, {"rhs", "1024,1024"}}}})
    CHECK_GT(counts_of(each.built_for(target, f16).program(), {}, "49152").products, 0);
}

TEST_CASE("products of each type, shape and transposition have the reference's results") {
  if (std::getenv("KILN_TEST_MATRIX_UNITS") != nullptr)
    REQUIRE(device("vulkan").target().has(Target::Feature::matrix_units));
  const std::string halving = "parallel for i in 0..32, j in 0..32 { sums[i, j] = sums[i, j] / 2 }";
  struct Case {
    DType type;
    Shape3 shape;
    std::string between = {};
    int steps = 3;
  };
  for (const auto& [type, shape, between, steps] :
       std::vector<Case>{{f16, {64, 64, 16, 128}},
                         {f16, {16, 48, 32, 96, true, false}},
                         {f16, {128, 48, 16, 256, false, true}},
                         {f16, {32, 32, 16, 64}, halving},
                         {f16, {16, 16, 16, 32}, "", 0},
                         {f16, {16, 16, 16, 64}, "if s == 1 { break }"},
                         {i8, {32, 32, 32, 64, false, true}, halving},
                         {u8, {32, 16, 64, 32, true, false}}}) {
    const Program program = product_of(type, shape, between);
    INFO(program.to_text());
    const Arguments arguments = {{"steps", steps},
                                 {"x", whole_numbers(type, {shape.rows, 3L * shape.depth}, 1)},
                                 {"w", whole_numbers(type, {3L * shape.depth, shape.columns}, 2)}};
    CHECK_EQ(difference(run_on("vulkan", program, arguments), evaluate(program, arguments)), "");
  }
}

TEST_CASE("a tile may be the left side, beside reductions, atomics and a kernel without tiles") {
  const Program program = parse(R"(program p {
    param past: u32 = 0
    buffer x: read f16[32, 32]
    buffer y: write f32[32, 32]
    buffer total: write f32[] = 0
    kernel k workgroup(64) groups(1) {
      shared a: f16[32, 32]
      tile scores: f32[32, 32] = 0
      tile signs: f16[32, 32] = 0
      tile peaks: f32[32] = 0
      tile sums: f32[32, 32] = 0
      parallel for i in 0..32, j in 0..32 { a[i, j] = x[i, j] }
      barrier
      tile_product(scores, a, transpose(a))
      tile_max(peaks, scores)
      parallel for i in 0..32, j in 0..32 { signs[i, j] = f16(scores[i, j] * 8 > peaks[i] ? 1.0 : -1.0) }
      tile_product(sums, signs, a)
      parallel for i in 0..32, j in 0..32 { y[i, j + past] = sums[i, j] }
    }
    kernel rest workgroup(32) groups(1) { atomic_add(total[], y[local_index, 0]) }
  })");
  const Tensor x = whole_numbers(f16, {32, 32}, 3);
  const Executable compiled = device("vulkan").compile(program);
  CHECK_EQ(difference(compiled.run({{"x", x}}), evaluate(program, {{"x", x}})), "");
  CHECK_EQ(error_of([&] { compiled.run({{"x", x}, {"past", 1}}); }).code, ErrorCode::out_of_bounds);
}

}  // namespace
}  // namespace kiln::test
