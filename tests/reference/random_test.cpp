// The generator of random programs itself, and the text form on what it generates.

#include <set>

#include <doctest/doctest.h>

#include <kiln/evaluate.h>

#include "ir/module.h"
#include "tests/support/random_program.h"
#include "tests/support/shrink.h"

using namespace kiln;
using namespace kiln::test;

TEST_CASE("a random program means the same once printed and read back") {
  check_random_programs(200, [](const Trial& trial) {
    const std::string text = trial.program.to_text();
    const Program again = parse(text);
    CHECK_EQ(again.to_text(), text);
    return evaluate(again, trial.arguments);
  });
}

TEST_CASE("random programs use every operation, and planted faults mostly happen") {
  std::set<ir::Op> ops;
  std::map<ErrorCode, int> faults;
  constexpr int programs = 300;
  for (int seed = 0; seed < programs; ++seed) {
    const RandomProgram random = random_program(seed, {}, true);
    const Program program = parse(without_marks(random.marked_text));
    for (const ir::Kernel& kernel : ir::module_of(program).kernels) {
      ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
        ir::walk_exprs(stmt, [&](const ir::Expr& expr) { ops.insert(expr->op); });
      });
    }
    try {
      evaluate(program, random.arguments);
    } catch (const Error& error) {
      ++faults[error.code()];
    }
  }
  for (const ir::OpInfo& op : ir::all_ops()) CHECK_MESSAGE(ops.contains(op.op), std::string(op.name));
  CHECK_GT(faults[ErrorCode::out_of_bounds], programs / 3);
  CHECK_GT(faults[ErrorCode::assertion], programs / 20);
  CHECK_EQ(faults.size(), 2);
}

TEST_CASE("a miscompile is caught, and shrunk to a small program") {
  for (const auto& mistake : std::vector<std::pair<std::string, std::string>>{
           {" <= ", " < "}, {"continue\n", "break\n"}, {"workgroup_scan(", "workgroup_sum("}}) {
    const Runner miscompile = [&](const Trial& trial) {
      std::string text = trial.program.to_text();
      const auto& [right, wrong] = mistake;
      for (std::size_t at = text.find(right, text.find("kernel")); at != std::string::npos;
           at = text.find(right, at)) {
        text.replace(at, right.size(), wrong);
      }
      return evaluate(parse(text), trial.arguments);
    };
    std::string report;
    for (int seed = 0; seed < 200 && report.empty(); ++seed) report = find_mismatch(seed, miscompile);
    CAPTURE(report);
    CHECK_NE(report.find(mistake.first), std::string::npos);
    CHECK_LT(std::ranges::count(report, '\n'), 45);
  }
}
