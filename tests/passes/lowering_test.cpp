// insert_checks, flatten, expand_collectives, and the pipeline as a whole.

#include <fmt/core.h>

#include "tests/passes/fixture.h"

namespace kiln::test {
namespace {

using ir::Op;
using ir::StmtKind;

TEST_CASE("each kind of access gets a likely check that names its array") {
  Subject p("out[i] = a[i]\natomic_add(out[i], 1)");
  std::vector<std::string> messages;
  ir::walk(p.normalized().then(passes::insert_checks).module().kernels[0].body, [&](const ir::Stmt& stmt) {
    if (stmt.kind != StmtKind::if_) return;
    CHECK(stmt.hint == ir::Hint::likely);
    const ir::Stmt& failure = stmt.blocks.at(1).at(0);
    CHECK(failure.fault == ErrorCode::out_of_bounds);
    CHECK_GE(failure.where.line, 8);
    messages.push_back(failure.text);
  });
  CHECK_EQ(messages,
           std::vector<std::string>{"a load from `a` is out of bounds", "a store to `out` is out of bounds",
                                    "an atomic on `out` is out of bounds"});
}

/// Whether the checks alone let the access through: with the asserts gone, one that they miss is a fault.
bool passes_checks(DType index_type, Scalar index, DType dim_type, std::uint64_t dim) {
  const std::string text = fmt::format(
      "program p {{\nparam at: {}\nparam size: {}\nbuffer one: read i32[1]\nview v: i32[size] of one "
      "strides(0)\n"
      "buffer out: write i32[1]\nkernel k workgroup(1) groups(1) {{ out[0] = v[at] }}\n}}",
      name_of(index_type), name_of(dim_type));
  const ir::Module checked = passes::insert_checks(passes::normalize(ir::module_of(parse(text))));
  const bool narrow = size_of(index_type) == 4 && size_of(dim_type) == 4;
  CHECK_EQ(ir::print(checked).find("64") == std::string::npos, narrow);
  const Arguments arguments = {{"at", index}, {"size", dim}, {"one", Tensor::of({1})}};
  return evaluate(ir::to_program(passes::remove_asserts(checked)), arguments)["out"].get(0).bits() == 1;
}

TEST_CASE("checks are exact for every type of index and dimension") {
  constexpr std::int64_t half = std::int64_t{1} << 31;
  for (const DType index_type : {i32, u32, i64, u64}) {
    for (const DType dim_type : {i32, u32, i64, u64}) {
      for (const std::int64_t dim : {std::int64_t{5}, dim_type == i32 ? half - 1 : 2 * half - 1}) {
        for (const std::int64_t wide :
             {-half, std::int64_t{-2}, std::int64_t{0}, dim - 1, dim, 2 * half + 1}) {
          const Scalar index = Scalar(wide).cast(index_type);
          const bool inside = index.to_double() >= 0 && index.to_double() < static_cast<double>(dim);
          CHECK_EQ(passes_checks(index_type, index, dim_type, dim), inside);
        }
      }
    }
  }
}

TEST_CASE("an index is checked against its own dimension") {
  for (const char* body : {"out[i] = v[0, i]", "var t: i32[2, 4] = 0\nt[0, i] = 1\nout[i] = t[1, 0]",
                           "shared t: i32[4, 4]\natomic_exchange(t[0, i32(i) - 8], 1)"}) {
    const Subject p(body, "view v: i32[2, n - 1] of a");
    CHECK(p.fault() == ErrorCode::out_of_bounds);
    p.check_pipeline();
  }
}

TEST_CASE("unchecked code has no asserts") {
  Subject p("assert a[i] < 100, \"small\"\nout[i] = a[u32(a[i]) % 3 + n]");
  CHECK_EQ(p.lowered(Target::vulkan(), {.unchecked = true}).count(StmtKind::assert_), 0);
  CHECK_EQ(p.depth(), 0);
}

TEST_CASE("views of every kind are flattened") {
  const std::string declarations =
      "view transposed: i32[4, 2] of a strides(1, 4)\nview tail: i32[n > 2 && n < 9 ? 3 : 1, 2] of a "
      "offset(n - 3)\n"
      "view bytes: u8[i64(n), 4] of a offset(4)\nview last: i32[] of a offset(7)\n"
      "buffer grid: write i32[2, ceil_div(n, 2) + 1]\nbuffer total: write i32[] = 0\nlet grid_flat = 1";
  const Subject p(
      "grid[i / 4, u64(i % 4)] = transposed[i / 2, i % 2] + tail[i % 3, 1] + i32(bytes[i % n, 3]) + last[]\n"
      "atomic_add(total[], grid[i / 4, i % 4])",
      declarations);
  CHECK_FALSE(p.fault());
  p.check_pipeline();

  const ir::Module flat = Subject(p).normalized().then(passes::flatten).module();
  CHECK(flat.buffers() == p.module().buffers());
  CHECK(flat.find("grid_flat2")->symbol->base == flat.find("grid")->symbol);
  CHECK_EQ(flat.decls.size(), p.module().decls.size() + 3);
}

TEST_CASE("collectives keep their order of operations, for any workgroup") {
  const std::vector<std::pair<std::string, int>> shapes = {{"1", 1},       {"7", 1},    {"3, 4", 4},
                                                           {"5, 2, 4", 8}, {"64", 32},  {"100", 2},
                                                           {"48, 2", 16},  {"320", 64}, {"1024", 512}};
  for (const auto& [workgroup, run] : shapes) {
    const std::string text = fmt::format(
        "program p {{\nbuffer x: read f32[2048]\nbuffer out: write f32[2048, 10] = 0\nkernel k "
        "workgroup({0}) "
        "groups(2) {{\n"
        "let i = group_id.x * 1024 + local_index\nlet v = x[i] * 1000\n"
        "out[i, 0] = workgroup_sum(v); out[i, 1] = workgroup_sum(v, {1})\n"
        "out[i, 2] = workgroup_min(v); out[i, 3] = f32(workgroup_min(i64(v), {1}))\n"
        "out[i, 4] = f32(workgroup_max(i32(v))); out[i, 5] = workgroup_max(v, {1})\n"
        "out[i, 6] = workgroup_scan(v); out[i, 7] = workgroup_scan(v, {1})\n"
        "out[i, 8] = workgroup_shuffle(v, i * 5 + 3); out[i, 9] = workgroup_shuffle(v, i + 1, {1})\n}}\n}}",
        workgroup, run);
    INFO(workgroup);
    const Subject subject(text, Arguments{{"x", random_tensor(f32, {2048}, 1)}});
    subject.check_pipeline();
    const auto invocations = static_cast<int>(subject.module().kernels[0].invocations());
    for (int size = 4; size <= 128; size *= 2) {
      CAPTURE(size);
      const Target target = Target::named(fmt::format("vulkan,subgroup={},invocations=1024,+shuffles", size));
      // Vulkan promises nothing of a subgroup that is not full.
      CHECK_EQ(Subject(subject).lowered(target).count(Op::workgroup_shuffle) > 0, invocations % size == 0);
    }
  }
}

TEST_CASE("collectives of one type share an array, and the CPU keeps its reductions") {
  const Subject p("out[i] = workgroup_sum(a[i]) + workgroup_max(a[i]) + workgroup_scan(a[i])");
  CHECK_EQ(Subject(p).lowered(Target::vulkan()).count(StmtKind::shared), 1);
  CHECK_EQ(Subject(p).lowered(Target::cuda()).count(StmtKind::shared), 0);
  CHECK_EQ(Subject(p).lowered(Target::cpu()).count(Op::workgroup_sum), 1);
}

TEST_CASE("a tiled product with a softmax-like tail goes through every pass") {
  const std::string text = R"(program p {
    param m: u32
    param depth: u32
    buffer x: read f16[m, depth]
    buffer w: read f32[depth, 4]
    buffer product: scratch f32[m, 4]
    buffer y: write bf16[m, 4]
    kernel multiply workgroup(4, 4) groups(1, ceil_div(m, 4)) {
      shared tile: f32[4, 4]
      let row = global_id.y
      var sum = 0.0
      for base in 0..depth step 4 {
        tile[local_id.y, local_id.x] = row < m && base + local_id.x < depth ? f32(x[row, base + local_id.x]) : 0
        barrier
        unroll for j in 0..4 { if base + j < depth { sum = fma(tile[local_id.y, j], w[base + j, local_id.x], sum) } }
        barrier
      }
      if row >= m { return }
      product[row, local_id.x] = sum
    }
    kernel scale workgroup(4) groups(m) {
      let v = product[group_id.x, local_index]
      let e = exp(v - workgroup_max(v))
      y[group_id.x, local_index] = bf16(clamp(e / workgroup_sum(e), 0.01, 0.9) + sin(v * 1e6) * pow(e, 0.3))
    }
  })";
  Subject(text, Arguments{{"x", random_tensor(f16, {7, 9}, 1)}, {"w", random_tensor(f32, {9, 4}, 2)}})
      .check_pipeline();
}

TEST_CASE("after_pass hears only of the listed passes, and of each of them") {
  std::vector<std::string_view> heard;
  const auto after_pass = [&](std::string_view pass, const Program&) { heard.push_back(pass); };
  for (const bool unchecked : {false, true}) {
    for (const Target& target : all_targets())
      Subject("out[i] = 1").lowered(target, {.unchecked = unchecked}, after_pass);
  }
  passes::lower(Subject("out[i] = 1").module(), spirv::pipeline(Target::vulkan(), {}, every_bug), after_pass);
  const std::vector<std::string_view> names = pass_names();
  for (const std::string_view name : names) CHECK(std::ranges::count(heard, name) > 0);
  for (const std::string_view name : heard) CHECK(std::ranges::count(names, name) == 1);
}

}  // namespace
}  // namespace kiln::test
