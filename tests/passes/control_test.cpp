// normalize and structure_exits.

#include <random>

#include <fmt/core.h>

#include "tests/passes/fixture.h"

namespace kiln::test {
namespace {

using ir::Op;
using ir::StmtKind;

std::string repeated(int count, const std::function<std::string(int)>& piece) {
  std::string text;
  for (int k = 0; k < count; ++k) text += piece(k);
  return text;
}

TEST_CASE("normalize gives each operation a let") {
  Subject p("out[i] += a[i] * 2 + a[7 - i]");
  CHECK_EQ(p.normalized().count(StmtKind::let), 7);
  CHECK_EQ(p.count_if([](const ir::Stmt& stmt) { return stmt.compound.has_value(); }), 0);
}

TEST_CASE("a lazy operator branches only where it would load") {
  Subject eager("out[i] = i < 2 || i > 3 && a[0] != 0 ? 1 : 2");
  CHECK_GT(eager.normalized().count(StmtKind::if_), 0);
  Subject pure("let x = a[i]; out[i] = x < 2 || x > 3 && i != 0 ? x : 2");
  CHECK_EQ(pure.normalized().count(StmtKind::if_), 0);
  CHECK_EQ(pure.count(Op::logical_and) + pure.count(Op::logical_or), 0);

  for (const char* value : {"i < 4 ? a[i + 4] : 0", "i >= 4 ? 0 : a[i + 4]", "i < 4 ? a[i + 4] : a[i - 4]",
                            "i32(i < 4 && a[i + 4] > 0)", "i32(i >= 4 || a[i + 4] > 0)"}) {
    Subject p(fmt::format("out[i] = {}", value));
    CHECK_FALSE(p.fault());
    CHECK_EQ(p.normalized().count(StmtKind::if_), 1);
  }
}

TEST_CASE("atomics run before the rest of their statement, and outlive print and assert") {
  Subject order("out[i] = out[i] + atomic_add(out[i], 5) * 100 + atomic_add(out[i], 1)");
  CHECK_EQ(order.normalized().out()[0], 11);
  Subject printed("print \"x\", atomic_add(out[i], 4), workgroup_sum(i)");
  CHECK_EQ(printed.normalized().count(StmtKind::print), 0);
  Subject asserted("assert atomic_add(out[i], 4) == 0, \"first\"");
  CHECK_EQ(asserted.lowered(Target::cuda(), {.unchecked = true}).count(StmtKind::assert_), 0);
}

TEST_CASE("a step that may not be positive is asserted") {
  CHECK_EQ(Subject("for j in 0..n step 2 { out[i] += 1 }").normalized().count(StmtKind::assert_), 0);
  Subject good("for j in 0..n step i + 1 { out[i] += 1 }");
  CHECK_EQ(good.normalized().count(StmtKind::assert_), 1);
  Subject bad("for j in 0..4 step a[i] { out[i] += j }");
  CHECK(bad.fault() == ErrorCode::assertion);
  bad.check_pipeline();
}

TEST_CASE("shared arrays move to the top, out of guards") {
  Subject p("if n == 0 { return }\nshared t: i32[8]\nt[i] = a[i]\nbarrier\nout[i] = t[7 - i]");
  CHECK(p.structured().module().kernels[0].body[0].kind == StmtKind::shared);
}

TEST_CASE("simple exits need no flag") {
  for (const char* body : {
           "if i >= n { return }\nout[i] = 1",
           "if i < n { out[i] = 2 } else { return }\nout[i] += 1",
           "if i == 0 { out[i] = 3; return }\nif i == 1 { return }\nout[i] = 1",
           "for j in 0..8 { if j == i { continue }\nout[i] += a[j] }",
           "for j in 0..8 { out[i] += 1; if j == i { break }\nout[i] += a[j] }",
           "while out[i] < a[i] { out[i] += 2 }",
           "region \"r\" { if i >= n { return }\nout[i] = 1 }",
       }) {
    INFO(std::string(body));
    Subject p(body);
    CHECK_EQ(p.structured().count(StmtKind::var), 0);
    CHECK_EQ(p.count(StmtKind::return_) + p.count(StmtKind::continue_), 0);
  }
}

TEST_CASE("a return leaves every loop around it") {
  Subject p(
      "for j in 0..3 { for m in 0..3 { if j * 3 + m == i { return }\nout[i] += 1 }\nout[i] += 10 }\nout[i] = "
      "-1");
  CHECK_EQ(p.out(), std::vector{0, 1, 2, 13, 14, 15, 26, 27});
  p.check_pipeline();
}

TEST_CASE("barriers stay matched in loops that are left early") {
  Subject(
      "shared t: i32[8]\nfor j in 0..8 {\nif j == 1 { continue }\nt[i] = a[j] + out[i]\nbarrier\n"
      "region \"r\" { if j == n { break } }\nout[i] = t[7 - i] + workgroup_scan(a[i])\nbarrier }")
      .check_pipeline();
}

TEST_CASE("long chains stay shallow") {
  const auto check = [](const std::string& body) {
    Subject p(body);
    CHECK_FALSE(p.fault());
    CHECK_LT(p.lowered(Target::cuda()).depth(), 40);
  };
  SUBCASE("else if") {
    check(repeated(5000, [](int k) { return fmt::format("if i * 800 == {0} {{ out[i] = {0} }} else ", k); }) +
          "{ out[i] = -1 }");
  }
  SUBCASE("returns") {
    check(repeated(1000, [](int k) {
      return fmt::format("let x{0} = a[(i + {0}) % 8]\nif i * 150 == {0} {{ return }}\nout[i] += x{0}\n", k);
    }));
  }
  SUBCASE("guarded loads") {
    check(
        "out[i] = " +
        repeated(200, [](int k) { return fmt::format("i * 30 == {0} ? a[i * 30 + 1 - {0}] + {0} : ", k); }) +
        "-1");
  }
  SUBCASE("terms") {
    check("let x = a[i]\nout[i] = x" + repeated(20'000, [](int) { return " + x"; }));
  }
}

/// Blocks of exits, branches and loops, in which each statement that runs leaves its mark in `out`.
class RandomControl {
 public:
  explicit RandomControl(unsigned seed) : random_(seed) {}

  std::string block(int depth, bool in_loop, int length) {
    return repeated(length, [&](int) { return statement(depth, in_loop) + "\n"; });
  }

 private:
  unsigned below(unsigned count) { return static_cast<unsigned>(random_() % count); }
  std::string condition(unsigned odds) { return fmt::format("(u32(x) + i) % {} == {}", odds, below(odds)); }
  std::string exit(bool in_loop) {
    return std::array{"return", "break", "continue", "continue"}[below(in_loop ? 4 : 1)];
  }
  std::string nested(int depth, bool in_loop) {
    return block(depth - 1, in_loop, 1 + static_cast<int>(below(3)));
  }

  std::string statement(int depth, bool in_loop) {
    const unsigned name = names_++;
    switch (below(depth == 0 ? 4 : 10)) {
      case 0: return fmt::format("x = x * 3 + {}", name);
      case 1: return fmt::format("let v{0} = a[u32(x) % 8]\nout[i] = out[i] * 7 + x + v{0}", name);
      case 2: return fmt::format("x = {}", name);
      case 3:
        return "if " + condition(13) + (below(2) == 0 ? " { " : " { out[i] += 1; ") + exit(in_loop) + " }";
      case 4: return "if " + condition(2) + " {\n" + nested(depth, in_loop) + "}";
      case 5: {
        std::string text = "if " + condition(3) + " {\n" + nested(depth, in_loop);
        text += "} else if " + condition(2) + " {\n" + nested(depth, in_loop);
        return text + "} else {\n" + nested(depth, in_loop) + (below(3) == 0 ? exit(in_loop) : "") + "}";
      }
      case 6:
      case 7: {
        const std::string head =
            fmt::format("{}for j{} in 0..{} {{\n", name % 2 == 0 ? "unroll " : "", name, below(4));
        return head + nested(depth, true) + "}";
      }
      case 8:
        return fmt::format("var w{0} = 0\nwhile w{0} < i % 4 {{\nw{0} += 1\n{1}}}", name,
                           nested(depth, true));
      default: return "region \"r\" {\n" + nested(depth, in_loop) + "}";
    }
  }

  std::mt19937 random_;
  unsigned names_ = 0;
};

TEST_CASE("random control flow keeps its results") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    RandomControl random(seed);
    // The long ones use up the levels that may be added, and go on with flags.
    const std::string body =
        seed % 10 != 0 ? random.block(4, false, 4) : "for t in 0..3 {\n" + random.block(1, true, 150) + "}\n";
    INFO(body);
    Subject("var x = a[i]\n" + body + "out[i] += x").structured().lowered(Target::cuda());
  }
}

}  // namespace
}  // namespace kiln::test
