// fix_params, fold, unroll_loops and promote_arrays.

#include <fmt/core.h>

#include "tests/passes/fixture.h"

namespace kiln::test {
namespace {

using ir::Op;
using ir::StmtKind;

int arrays(const Subject& p) {
  return p.count_if([](const ir::Stmt& stmt) { return stmt.declares() && stmt.symbol->is_array(); });
}

ir::Module unrolled(const ir::Module& module) { return passes::unroll_loops(module); }

TEST_CASE("a fixed param folds through the outer lets") {
  Subject p("out[i] = i32(twice + group_size.x + num_groups.x + global_id.y)", "let twice = n * 2");
  p.then([](const ir::Module& module) { return passes::fix_params(module, {{"n", 5}}); });
  CHECK(p.module().find("n")->kind == ir::DeclKind::let);
  CHECK_EQ(p.folded().count(StmtKind::let), 0);
  CHECK_EQ(p.out()[0], 19);
}

TEST_CASE("fixing an unknown param, or to a value that does not fit, is an error") {
  const Subject p("out[i] = i32(rows)", "param rows: u32 = 1");
  const auto fixing = [&](const std::string& name, Scalar value) {
    return error_of([&] { passes::fix_params(p.module(), {{name, value}}); });
  };
  CHECK(fixing("row", 1).code == ErrorCode::unknown_name);
  CHECK_EQ(fixing("row", 1).fix, "did you mean `rows`?");
  CHECK(fixing("a", 1).code == ErrorCode::unknown_name);
  CHECK(fixing("rows", -1).code == ErrorCode::invalid_argument);
  CHECK_EQ(fixing("rows", 1.5).location.line, 5);
}

TEST_CASE("integer identities leave only the load") {
  for (const char* value : {"x + 0", "1 * x", "(x + 3) - 3", "-(-x)", "~~x", "x & -1", "(x | x) << 0",
                            "i32(i64(x))", "x + (x - x) + x * 0 + x / 0 + x % 1", "i >= 0 ? x : 7",
                            "x != x ? 7 : x", "bitcast<i32>(bitcast<f32>(x))"}) {
    INFO(std::string(value));
    CHECK_EQ(Subject(fmt::format("let x = a[i]; out[i] = {}", value)).folded().count(StmtKind::let), 1);
  }
}

TEST_CASE("constants are gathered") {
  Subject p("out[i] = 2 * (a[i] * 3) + 1 - 5 + 2");
  CHECK_EQ(p.folded().count(StmtKind::let), 3);
  CHECK_EQ(p.count(Op::sub), 1);
}

TEST_CASE("what is not exact stays") {
  for (const char* value : {"x * 0.0", "x + 0.0", "x - x", "(x + 1e8) - 1e8", "f32(x == x)", "f32(!(x < 1))",
                            "f32(f16(x))", "f32(i32(i8(i32(x) * 200)))"}) {
    INFO(std::string(value));
    Subject p(fmt::format("let x = -(f32(a[i]) / f32(i32(i) - 2) * f32(i) / 3)\nreal[i] = {}", value),
              "buffer real: write f32[8]");
    const int before = p.normalized().count(StmtKind::let);
    CHECK_EQ(p.then(passes::fold).count(StmtKind::let), before);
  }
}

TEST_CASE("equal operations are shared, and loads only from memory that cannot change") {
  Subject p("out[i] = a[i] * i32(n) + i32(n) * a[i]");
  CHECK_EQ(p.folded().count(Op::load), 1);
  CHECK_EQ(p.count(Op::mul), 1);
  CHECK_EQ(Subject("out[i] += 1; out[i] += 1").folded().count(Op::load), 2);
  CHECK_EQ(
      Subject("if i < n { out[i] = a[i] } else { out[i] = -a[i] }\nout[i] += a[i]").folded().count(Op::load),
      4);
}

TEST_CASE("a variable's value is forwarded until control flow may change it") {
  CHECK_EQ(Subject("var t: i32 = 0; t = a[i]; t += 1; if i < n { out[i] = t }").folded().count(StmtKind::var),
           0);
  CHECK_EQ(Subject("var t = a[i]; for j in 0..n { out[i] += t }").folded().count(StmtKind::var), 0);
  CHECK_EQ(Subject("var t = a[i]; for j in 0..n { out[i] += t; t = 1 }").folded().count(StmtKind::var), 1);
  CHECK_EQ(Subject("var t = a[i]; if i < n { t = 1 } else { out[i] = t }\nout[i] += t")
               .folded()
               .count(StmtKind::var),
           1);
  Subject twice("var t = a[i]; for j in 0..n { t += 1; t *= 2 }\nout[i] = t");
  CHECK_EQ(twice.folded().count(StmtKind::assign), 2);
}

TEST_CASE("constant control flow is resolved") {
  Subject p(
      "if 1 > 2 { out[i] = 1 } else { out[i] = 2 }\nfor j in 3..4 { out[i] += a[j] }\nfor j in n..n { out[i] "
      "= 0 }\n"
      "for j in 4..2 { out[i] = 0 }\nassert 1 < 2, \"holds\"");
  CHECK_EQ(p.folded().depth(), 0);
  CHECK_EQ(p.count(StmtKind::assert_), 0);
  Subject("for j in 0..n { out[i] += 1; break }\nwhile true { out[i] += 1; if 1 < 2 { break } }")
      .check_pipeline();
}

TEST_CASE("dead code goes, and effects stay") {
  Subject p(
      "shared s: f32[4]\nvar unused: f32[4] = 0\nvar sum: i32 = 0\nfor j in 0..n { if j > i { sum += a[j] } "
      "}\n"
      "let old = atomic_add(out[i], 1)");
  CHECK_EQ(ir::count_statements(p.folded().module().kernels[0].body), 1);
  CHECK_EQ(p.count(StmtKind::evaluate), 1);
}

TEST_CASE("constant loops are unrolled on request") {
  const auto loops_left = [](const std::string& body) {
    return Subject(body).folded().then(unrolled).count(StmtKind::for_);
  };
  CHECK_EQ(loops_left("unroll for j in -3..4 step 2 { out[i] = out[i] * 3 + j }"), 0);
  CHECK_EQ(loops_left("unroll for j in 0..4 { unroll for m in 0..j + 1 { out[i] += a[m] } }"), 0);
  CHECK_EQ(loops_left("unroll for j in 4294967290..4294967295 step 4 { out[i] += 1 }"), 0);
  CHECK_EQ(loops_left("for j in 0..4 { out[i] += a[j] }"), 1);
  CHECK_EQ(loops_left("unroll for j in 0..n { out[i] += a[j] }"), 1);
  CHECK_EQ(loops_left("unroll for j in 0..8 { if j == i { break }\nout[i] += a[j] }"), 1);
}

TEST_CASE("past the budget the inner loops are the ones unrolled") {
  Subject p("unroll for j in 0..2000 { unroll for m in 0..8 { out[i] += a[m] } }");
  CHECK_EQ(p.folded().then(unrolled).count(StmtKind::for_), 1);
  CHECK_EQ(p.count(StmtKind::assign), 8);
}

TEST_CASE("a register tile becomes variables, without a hint") {
  Subject p(
      "var tile: i32[2, 3] = 1\nfor t in 0..n { for r in 0..2 { for c in 0..3 { tile[r, c] += a[t] * a[r + "
      "c] } } }\n"
      "for e in 0..6 { out[i] = out[i] * 5 + tile[e / 3, e % 3] }");
  p.folded().then(unrolled).then(passes::fold).then(passes::promote_arrays);
  CHECK_EQ(arrays(p), 0);
  CHECK_EQ(p.count(StmtKind::var), 6);
}

TEST_CASE("an array with an unknown or stray index stays") {
  for (const char* index : {"i % 4", "4", "-1"}) {
    Subject p(fmt::format("var t: i32[4] = 0\nt[0] = 1\nlet at = {}\nout[i] = t[at]", index));
    CHECK_EQ(arrays(p.folded().then(passes::promote_arrays)), 1);
  }
}

}  // namespace
}  // namespace kiln::test
