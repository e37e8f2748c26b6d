// Every pass keeps the results and the faults of random programs.

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "ir/validate.h"
#include "passes/pipeline.h"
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
void check_each_pass(const Trial& trial, const Target& target) {
  const auto expected = behaviour(trial.program, trial);
  CompileOptions options = trial.options;
  options.after_pass = [&](std::string_view pass, const Program& program) {
    ir::validate(ir::module_of(program), ir::Origin::pass);
    const auto [results, fault] = behaviour(program, trial);
    const std::string change = fault == expected.second
                                   ? difference(results, expected.first)
                                   : fmt::format("fault `{}`, not `{}`", fault, expected.second);
    if (!change.empty())
      throw Error(ErrorCode::mismatch, fmt::format("after {}: {}", pass, change), "fix the pass.");
  };
  const Program lowered = ir::to_program(passes::lower(ir::module_of(trial.program), target, options));
  const std::string text = lowered.to_text();
  CHECK(parse(text).to_text() == text);
}

}  // namespace

TEST_CASE("each pass, for each target") {
  for (const Target& target : {Target::cpu(8, 16), Target::vulkan(), Target::cuda()}) {
    INFO(std::string(target.name()));
    check_random_programs(40, [&](const Trial& trial) {
      check_each_pass(trial, target);
      return evaluate(trial.program, trial.arguments, {.threads = 2});
    });
  }
}
