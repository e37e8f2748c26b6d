#include <algorithm>
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "backends/pipelines.h"
#include "ir/core/validate.h"
#include "passes/analysis/inequalities.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"
#include "tests/support/checks.h"

namespace kiln::passes {
namespace {

Program program_with(const std::string& body, const std::string& groups = "1") {
  return parse(fmt::format(R"(program p {{
    param n: u32
    param m: u32
    require m > 0, "no columns"
    buffer a: read f32[n]
    buffer grid: read f32[n, m]
    buffer flat: read f32[n * m]
    buffer picks: read u32[64]
    buffer out: write f32[64] = 0
    kernel main workgroup(64) groups({}) {{
      var sum = 0.0
      {}
      if group_id.x == 0 {{ out[local_index] = sum }}
    }}
  }})",
                           groups, body));
}

ir::Module lowered(const Program& program) {
  return lower(ir::module_of(program), pipeline_for(Target::cpu()));
}

/// The checks on the likely path.
int count_checks(const ir::Block& block) {
  int count = 0;
  for (const ir::Stmt& stmt : block) {
    count += is_bounds_check(stmt) ? 1 : 0;
    for (std::size_t i = 0; i < (stmt.hint == ir::Hint::likely ? 1 : stmt.blocks.size()); ++i)
      count += count_checks(stmt.blocks[i]);
  }
  return count;
}

int checks_left(const std::string& body, const std::string& groups = "1") {
  return count_checks(lowered(program_with(body, groups)).kernels[0].body);
}

bool can_fault(const std::string& body, const std::string& groups = "1") {
  bool found = false;
  walk(lowered(program_with(body, groups)).kernels[0].body,
       [&](const ir::Stmt& stmt) { found = found || is_bounds_check(stmt); });
  return found;
}

/// The output's bytes, or the name of the fault.
std::string outcome(const Program& program, std::int64_t n, std::int64_t m) {
  const Arguments arguments = {{"a", test::random_tensor(f32, {n}, 1)},
                               {"grid", test::random_tensor(f32, {n, m}, 2)},
                               {"flat", test::random_tensor(f32, {n * m}, 3)},
                               {"picks", Tensor(u32, {64})}};
  try {
    const Tensor out = evaluate(program, arguments, {.threads = 1})["out"];
    return {reinterpret_cast<const char*>(out.bytes().data()), out.bytes().size()};
  } catch (const Error& error) {
    return std::string(name_of(error.code()));
  }
}

TEST_CASE("checks that cannot fail are removed") {
  for (const std::string body : {
           "if global_id.x < n { sum = a[global_id.x] }",
           "if global_id.x >= n { return }\n sum = a[global_id.x]",
           "sum = global_id.x < n ? a[n - 1 - global_id.x] : 0",
           "let i = global_id.x - 1\n if i < n { sum = a[i] }",
           "let i = global_id.x\n if i != 0 && i < n { sum = a[i - 1] }",
           "let i = i32(local_index) - 3\n if i >= 0 && i < 64 { sum = f32(picks[i]) }",
           "for i in local_index..min(n, 1000) step 64 { sum += a[i] }",
           "for i in 0..n { for j in 0..m { sum += grid[i, j] } }",
           "for i in 0..n { for j in 0..n - i { sum += a[i + j] } }",
           "for i in 0..n / 4 * 4 step 4 { sum += a[i + 3] }",
           "for i in 0..n step 16 { for j in 0..min(n - i, 16) { sum += a[i + j] } }",
           "for i in 0..n { sum += grid[i, picks[local_index] % m] }",
           "for i in 0..n { sum += grid[i, min(picks[local_index], m - 1)] }",
           "sum = f32(picks[picks[0] & 63] + picks[picks[1] >> 26] + picks[local_index / 8 * 8 + 7])",
           "for i in 0..u64(n) { sum += a[i] }",
       }) {
    CAPTURE(body);
    CHECK_FALSE(can_fault(body));
  }
  CHECK_FALSE(can_fault("sum = a[group_id.x]", "n"));
  CHECK_FALSE(can_fault("sum = a[global_id.x]", "n / 64"));
}

TEST_CASE("checks that can fail stay") {
  for (const std::string body : {
           "sum = a[0]",
           "sum = a[n - 1]",
           "if global_id.x <= n { sum = a[global_id.x] }",
           "if global_id.x < n { sum = a[global_id.x - 1] }",
           "if picks[0] + 1 < n { sum = a[picks[0]] }",
           "if picks[0] * 2 < n { sum = a[picks[0]] }",
           "let i = i32(picks[0])\n if i < 64 { sum = f32(picks[i]) }",
           "for i in 0..n step 4 { sum += a[i + 3] }",
           "for i in 0..n - 1 { sum += a[i] }",
           "sum = a[picks[0] % n]",
           "assert n > 0, \"compiled code goes on\"\n sum = a[0]",
       }) {
    CAPTURE(body);
    CHECK(can_fault(body));
  }
  CHECK(can_fault("sum = a[global_id.x]", "ceil_div(n, 64)"));
}

TEST_CASE("one test before a loop stands for its checks") {
  const std::string nest = "for i in 0..n { for j in 0..m { sum += flat[i * m + j + local_index] } }";
  CHECK(can_fault(nest));
  CHECK_EQ(checks_left(nest), 0);
  CHECK_EQ(checks_left("for i in 0..m { sum += a[i] }"), 0);
  CHECK_EQ(checks_left("for i in 0..64 { sum += a[picks[i]] }"), 1);
}

TEST_CASE("random index arithmetic keeps its results and its faults") {
  std::mt19937 random(7);
  const auto pick = [&](std::initializer_list<const char*> choices) {
    return std::string(choices.begin()[random() % choices.size()]);
  };
  const std::function<std::string(int)> index = [&](int depth) -> std::string {
    if (depth == 0)
      return pick({"i", "i", "j", "j", "n", "m", "(local_index % 3)", "u32(1)", "u32(2)", "u32(0xffffffff)"});
    const std::string left = index(depth - 1);
    const std::string right = index(static_cast<int>(random() % static_cast<unsigned>(depth)));
    const std::string op =
        pick({"+", "+", "-", "-", "*", "/", "%", "&", ">>", "<<", "min", "max", "ceil_div"});
    return op.size() > 2 ? fmt::format("{}({}, {})", op, left, right)
                         : fmt::format("({} {} {})", left, op, right);
  };
  int faults = 0;
  int runs = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const std::string guard = fmt::format("{} {} {}", index(1), pick({"<", "<=", ">", "!=", "=="}), index(0));
    const std::string at = fmt::format("{}({})", pick({"u32", "u32", "i32", "i64"}), index(1 + trial % 2));
    const std::string access = fmt::format("sum += {}[{}]", pick({"a", "flat"}), at);
    const std::string start = pick({"0", "1", "local_index % 2"});
    const std::string step = pick({"1", "2", "m"});
    const std::string body = fmt::format(
        "for i in {}..n step {} {{ for j in 0..{} {{ {} }} }}", start, step, pick({"m", "2", "i"}),
        trial % 3 == 0 ? fmt::format("if {} {{ {} }}", guard, access) : access);
    CAPTURE(body);
    const Program before = program_with(body);
    const ir::Module after = lowered(before);
    validate(after, ir::Origin::pass);
    for (const auto& [n, m] : {std::pair{1, 1}, {5, 3}, {4, 6}}) {
      const std::string expected = outcome(before, n, m);
      CHECK_EQ(outcome(ir::to_program(after), n, m), expected);
      faults += expected == "out-of-bounds" ? 1 : 0;
      ++runs;
    }
  }
  CHECK_GT(faults, runs / 10);
  CHECK_LT(faults, runs * 9 / 10);
}

TEST_CASE("what the prover proves holds at every point") {
  std::mt19937 random(3);
  const auto small = [&](int most) {
    return static_cast<int>(random() % static_cast<unsigned>(2 * most + 1)) - most;
  };
  const auto value_at = [](const Linear& linear, int point) {
    Wide sum = linear.constant;
    for (const auto& [unknown, coefficient] : linear.terms)
      sum += coefficient * ((point >> (3 * unknown) & 7) - 3);
    return sum;
  };
  int needed_facts = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    LinearSystem prover;
    for (int i = 0; i < 3; ++i) prover.declare({-3, 4});
    std::vector<Linear> forms(4);
    for (Linear& form : forms) {
      for (Unknown unknown = 0; unknown < 3; ++unknown)
        form = form + Linear::of(unknown) * small(3) + small(3);
    }
    const Linear goal = forms.back();
    forms.pop_back();
    for (const Linear& fact : forms) prover.assume(fact);
    if (!prover.proves(goal)) continue;
    needed_facts += prover.bounds(goal).lo < 0 ? 1 : 0;
    bool holds = true;
    for (int point = 0; point < 512; ++point) {
      const bool possible =
          std::ranges::all_of(forms, [&](const Linear& fact) { return value_at(fact, point) >= 0; });
      holds = holds && (!possible || value_at(goal, point) >= 0);
    }
    CHECK(holds);
  }
  CHECK_GT(needed_facts, 50);
}

}  // namespace
}  // namespace kiln::passes
