// The reference runs a vector access as its members, in their new places. Here it also checks that they are
// neighbours and aligned.

#include <fmt/core.h>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "tests/passes/fixture.h"

namespace kiln::test {
namespace {

ir::Expr index_of(const ir::Stmt& access) {
  return access.kind == ir::StmtKind::assign ? access.exprs[0] : access.value()->args[0];
}

/// With `are_aligned` false, it stands for a launch on buffers that are not.
class VectorChecker : public ir::Rewriter {
 public:
  explicit VectorChecker(bool are_aligned) : are_aligned_(are_aligned) {}

 private:
  void on_stmt(const ir::Stmt& stmt) override {
    if (stmt.hint == ir::Hint::aligned && !are_aligned_) return inline_block(stmt.blocks[1]);
    for (const ir::Stmt& member : std::span(&stmt, stmt.lanes > 1 ? stmt.lanes : 0)) {
      const ir::Expr start = rewrite(index_of(stmt)) / stmt.lanes * stmt.lanes;
      emit({ir::StmtKind::assert_,
            {},
            {},
            {atom(ir::eq(rewrite(index_of(member)), start + (&member - &stmt)))}});
    }
    copy(stmt);
  }

  bool are_aligned_;
};

/// Checks each version on the reference, and returns the number of vector accesses in them all.
int vectors_in(const std::string& body, int n = 8) {
  Subject subject(
      fmt::format("program p {{\nparam n: u32\nbuffer a: read f32[64]\nbuffer b: read_write f32[64]\n"
                  "kernel k workgroup(2) groups(1) {{\nlet i = local_index * 4\n{}\n}}\n}}",
                  body),
      {{"n", n}, {"a", random_tensor(f32, {64}, 1)}, {"b", random_tensor(f32, {64}, 2)}});
  subject.lowered(Target::cuda());
  for (const bool are_aligned : {true, false})
    Subject(subject).then([&](const ir::Module& module) { return VectorChecker(are_aligned).run(module); });
  return subject.count_if([](const ir::Stmt& stmt) { return stmt.lanes > 1; });
}

TEST_CASE("an aligned run of neighbours is one access") {
  CHECK_EQ(vectors_in("unroll for j in 0..4 { b[i + j] = a[i + 3 - j] }"), 2);
  CHECK_EQ(vectors_in("unroll for j in 0..4 { if i + j < 4 { b[i + j] += 1 } }"), 2);
  CHECK_EQ(vectors_in("b[i + 1] = a[i + 1]\nb[i + 2] = a[i + 2]"), 0);
  CHECK_EQ(vectors_in("shared s: f32[8]\nunroll for j in 0..4 { s[i + j] = f32(j) }\nbarrier\nb[i] = s[4 - "
                      "i] + s[5 - i]"),
           2);
}

TEST_CASE("no access moves past one that may touch its element") {
  CHECK_EQ(vectors_in("let x = b[i]\nb[i + 1] = 5\nb[i + 3] = x + b[i + 1]"), 0);
  CHECK_EQ(vectors_in("b[i] = 1\nlet x = b[i + n % 2]\nb[i + 1] = x + 1"), 0);
}

TEST_CASE("what depends on a size holds for every size") {
  for (const int n : {4, 5, 6, 8, 60, 62, 64}) {
    CAPTURE(n);
    CHECK_GT(vectors_in("unroll for j in 0..4 { b[i + j] = a[local_index * n + j] }", n), 1);
    CHECK_GT(vectors_in("unroll for j in 0..4 { if i + j < n { b[i + j] = a[i + j] } }", n), 1);
  }
}

}  // namespace
}  // namespace kiln::test
