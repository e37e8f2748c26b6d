#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string>

#include <doctest/doctest.h>

#include <kiln/evaluate.h>

#include "backends/pipelines.h"
#include "ir/core/validate.h"
#include "ir/text/print.h"
#include "passes/passes.h"
#include "tests/passes/lowered_form.h"
#include "tests/support/checks.h"

namespace kiln::test {

inline std::array<Target, 3> all_targets() { return {Target::cpu(), Target::vulkan(), Target::cuda()}; }

inline constexpr passes::DriverBugs every_bug = {true, true, true, true, 128, true};

/// A program with its arguments, which goes through one pass after another. After each it must be valid, and
/// give the reference what it gave at first: the same bits, or the same fault.
class Subject {
 public:
  Subject(const std::string& text, Arguments arguments)
      : module_(ir::module_of(parse(text))), arguments_(std::move(arguments)), expected_(run(module_)) {}

  /// Eight invocations `i`, over `a = [3, -1, 0, 7, -5, 2, 2, 9]`, with `n = 5` and an `out` of zeros.
  explicit Subject(const std::string& body, const std::string& declarations = "")
      : Subject("program p {\nparam n: u32 = 5\nbuffer a: read i32[8]\nbuffer out: write i32[8] = 0\n" +
                    declarations + "\nkernel k workgroup(8) groups(1) {\nlet i = local_index\n" + body +
                    "\n}\n}",
                Arguments{{"a", Tensor::of({3, -1, 0, 7, -5, 2, 2, 9})}}) {}

  Subject& then(const std::function<ir::Module(const ir::Module&)>& pass) {
    module_ = pass(module_);
    check(module_);
    return *this;
  }
  Subject& normalized() { return then(passes::normalize); }
  Subject& structured() { return normalized().then(passes::structure_exits); }
  Subject& folded() { return structured().then(passes::fold); }

  /// Runs the whole pipeline, and checks its result alone.
  Subject& lowered(const Target& target, const CompileOptions& options = {},
                   const passes::AfterPass& after_pass = {}) {
    then([&](const ir::Module& module) {
      return passes::lower(module, pipeline_for(target, options), after_pass);
    });
    CHECK_EQ(LoweredForm::violation(module_, target), "");
    return *this;
  }

  /// Checks every step of the pipeline, for every target.
  void check_pipeline() const {
    const auto after_pass = [&](std::string_view pass, const Program& program) {
      INFO("after ", std::string(pass));
      check(ir::module_of(program));
    };
    for (const Target& target : all_targets()) Subject(*this).lowered(target, {}, after_pass);
  }

  const ir::Module& module() const { return module_; }
  std::string text() const { return ir::print(module_); }
  std::optional<ErrorCode> fault() const { return expected_.fault; }
  std::vector<int> out() const { return expected_.results["out"].to_vector<int>(); }

  int count(ir::StmtKind kind) const {
    return count_if([&](const ir::Stmt& stmt) { return stmt.kind == kind; });
  }
  int count(ir::Op op) const {
    return count_if([&](const ir::Stmt& stmt) {
      return !stmt.exprs.empty() && stmt.value()->op == op && !is_atom(stmt.value());
    });
  }
  int count_if(const std::function<bool(const ir::Stmt&)>& matches) const {
    int total = 0;
    for (const ir::Kernel& kernel : module_.kernels) {
      ir::walk(kernel.body, [&](const ir::Stmt& stmt) { total += matches(stmt) ? 1 : 0; });
    }
    return total;
  }
  int depth() const { return depth_of(module_.kernels[0].body); }

 private:
  struct Outcome {
    TensorMap results;
    std::optional<ErrorCode> fault;
  };

  Outcome run(const ir::Module& module) const {
    try {
      return {evaluate(ir::to_program(module), arguments_, {.threads = 1, .print = [](std::string_view) {}}),
              {}};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_bounds && error.code() != ErrorCode::assertion) throw;
      return {{}, error.code()};
    }
  }

  void check(const ir::Module& module) const {
    INFO(ir::print(module).substr(0, 4000));
    REQUIRE_NOTHROW(ir::validate(module, ir::Origin::pass));
    const Outcome actual = run(module);
    REQUIRE(actual.fault == expected_.fault);
    REQUIRE_EQ(difference(actual.results, expected_.results), "");
  }

  static int depth_of(const ir::Block& block) {
    int depth = 0;
    for (const ir::Stmt& stmt : block) {
      for (const ir::Block& nested : stmt.blocks) depth = std::max(depth, 1 + depth_of(nested));
    }
    return depth;
  }

  ir::Module module_;
  Arguments arguments_;
  Outcome expected_;
};

}  // namespace kiln::test
