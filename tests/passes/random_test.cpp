// Every pass keeps the results and the faults of random programs.

#include <bit>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "backends/pipelines.h"
#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "ir/core/validate.h"
#include "tests/passes/fixture.h"
#include "tests/support/checks.h"
#include "tests/support/random_program.h"

using namespace kiln;
using namespace kiln::test;

namespace {

/// What the program does: its results, or the name of its fault.
std::pair<TensorMap, std::string_view> behaviour(const Program& program, const Trial& trial) {
  Arguments arguments = trial.arguments;
  std::erase_if(arguments, [&](const Argument& argument) {
    return ir::module_of(program).find(argument.name)->kind == ir::DeclKind::let;
  });
  try {
    return {evaluate(program, arguments, {.threads = 1}), ""};
  } catch (const Error& error) {
    return {{}, name_of(error.code())};
  }
}

/// Throws if any pass changes what the program does, naming the first.
void check_each_pass(const Trial& trial, const Target& target, const passes::Pipeline& pipeline) {
  const auto expected = behaviour(trial.program, trial);
  const auto after_pass = [&](std::string_view pass, const Program& program) {
    ir::validate(ir::module_of(program), ir::Origin::pass);
    const auto [results, fault] = behaviour(program, trial);
    const std::string change = fault == expected.second
                                   ? difference(results, expected.first)
                                   : fmt::format("fault `{}`, not `{}`", fault, expected.second);
    if (!change.empty())
      throw Error(ErrorCode::mismatch, fmt::format("after {}: {}", pass, change), "fix the pass.");
  };
  const Program lowered = ir::to_program(passes::lower(ir::module_of(trial.program), pipeline, after_pass));
  CHECK_EQ(LoweredForm::violation(ir::module_of(lowered), target), "");
  const std::string text = lowered.to_text();
  CHECK(parse(text).to_text() == text);
}

/// A last pass with a mistake that compilers have shipped.
class Miscompile : public ir::Rewriter {
 public:
  enum class Kind : std::uint8_t { fuses_products, loses_nan_in_max, divides_by_shifting };

  explicit Miscompile(Kind kind) : kind_(kind) {}

 private:
  void on_stmt(const ir::Stmt& stmt) override {
    if (stmt.kind == ir::StmtKind::let && stmt.value()->op == ir::Op::mul)
      products_[stmt.symbol.get()] = stmt.value();
    if (kind_ == Kind::fuses_products && stmt.kind == ir::StmtKind::let && stmt.value()->op == ir::Op::add &&
        is_float(stmt.value()->type)) {
      const std::vector<ir::Expr>& terms = stmt.value()->args;
      for (std::size_t i = 0; i < 2; ++i) {
        const auto product = products_.find(terms[i]->symbol.get());
        if (product == products_.end()) continue;
        ir::Stmt fused = stmt;
        fused.exprs = {ir::fma(product->second->args[0], product->second->args[1], terms[1 - i])};
        return copy(fused);
      }
    }
    copy(stmt);
  }

  ir::Expr on_expr(const ir::Expr& expr) override {
    const std::vector<ir::Expr>& args = expr->args;
    if (kind_ == Kind::loses_nan_in_max && expr->op == ir::Op::max && is_float(expr->type))
      return atom(ir::select(ir::ne(args[0], args[0]), args[1], ir::max(args[0], args[1])));
    if (kind_ == Kind::divides_by_shifting && expr->op == ir::Op::div && is_integer(expr->type) &&
        args[1]->op == ir::Op::constant && std::has_single_bit(args[1]->bits))
      return atom(args[0] >> std::countr_zero(args[1]->bits));
    return expr;
  }

  Kind kind_;
  std::unordered_map<const ir::Symbol*, ir::Expr> products_;
};

}  // namespace

TEST_CASE("each pass, for each target") {
  for (const Target& target : {Target::cpu(8, 16), Target::vulkan(), Target::cuda()}) {
    INFO(std::string(target.name()));
    check_random_programs(40, [&](const Trial& trial) {
      check_each_pass(trial, target, pipeline_for(target, trial.options));
      return evaluate(trial.program, trial.arguments, {.threads = 2});
    });
  }
}

TEST_CASE("so does each workaround for a driver") {
  const Target target = Target::named("vulkan,subgroup=4,+int64,+shuffles,+wide_accesses");
  check_random_programs(20, [&](const Trial& trial) {
    check_each_pass(trial, target, spirv::pipeline(target, trial.options, every_bug, true));
    return evaluate(trial.program, trial.arguments, {.threads = 2});
  });
}

TEST_CASE("a planted miscompile is caught, and shrunk to a small program") {
  using Kind = Miscompile::Kind;
  for (const Kind kind : {Kind::fuses_products, Kind::loses_nan_in_max, Kind::divides_by_shifting}) {
    const TrialRunner run = [&](const Trial& trial) {
      const ir::Module lowered =
          passes::lower(ir::module_of(trial.program), pipeline_for(Target::cpu(8, 16)));
      return evaluate(ir::to_program(Miscompile(kind).run(lowered)), trial.arguments, {.threads = 1});
    };
    std::string report;
    for (int seed = 0; seed < 2000 && report.empty(); ++seed) report = find_mismatch(seed, run);
    CAPTURE(report);
    REQUIRE_FALSE(report.empty());
    CHECK_LE(ir::count_statements(ir::module_of(parse(report)).kernels.back().body), 12);
  }
}
