// Holds a way of running random programs against the reference.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "ir/core/module.h"
#include "tests/support/checks.h"
#include "tests/support/random_program.h"
#include "tests/support/shrink.h"

namespace kiln::test {

namespace {

/// The results, or the error.
struct Outcome {
  TensorMap results;
  std::optional<Error> error;

  explicit Outcome(const std::function<TensorMap()>& run) {
    try {
      results = run();
    } catch (const Error& thrown) {
      error = thrown;
    }
  }
  std::string_view kind() const { return error ? name_of(error->code()) : "results"; }
};

Trial make_trial(const std::string& text, Arguments arguments, std::uint64_t seed) {
  Trial trial{parse(text, {.file_name = "random.kir"}), std::move(arguments), {}};
  const ir::Module& module = ir::module_of(trial.program);
  std::erase_if(trial.arguments,
                [&](const Argument& argument) { return module.find(argument.name) == nullptr; });
  if (seed % 3 == 0) {
    const auto is_size = [](const Argument& argument) {
      return argument.name == "n" || argument.name == "m";
    };
    for (const Argument& argument : trial.arguments) {
      if (is_size(argument)) trial.options.fixed.emplace(argument.name, std::get<Scalar>(argument.value));
    }
  }
  trial.options.unchecked = seed % 8 == 1;
  return trial;
}

struct Verdict {
  std::string kinds;       // Of both outcomes: shrinking keeps to these, and so to one bug.
  std::string difference;  // Empty if they agree.
};

Verdict judge(const Trial& trial, const TrialRunner& run, bool may_fault) {
  const Outcome expected([&] { return evaluate(trial.program, trial.arguments, {.threads = 1}); });
  if (expected.error && (!may_fault || expected.error->code() > ErrorCode::assertion)) {
    return {std::string(expected.kind()),
            fmt::format("the reference refuses it: {}", expected.error->what())};
  }
  const Outcome actual([&] { return run(trial); });
  Verdict verdict{fmt::format("expected {}, and got {}", expected.kind(), actual.kind()), ""};
  if (expected.kind() != actual.kind()) {
    verdict.difference =
        fmt::format("{}\n{}", verdict.kinds, (actual.error ? actual : expected).error->what());
  } else if (!expected.error) {
    verdict.difference = difference(actual.results, expected.results);
  } else {
    // A program has one statement that can fault. Lines differ only if it was printed and read back.
    const Location& wanted = expected.error->diagnostic().location;
    const Location& given = actual.error->diagnostic().location;
    if (given.line == 0 || (given.file == wanted.file && given.line != wanted.line))
      verdict.difference = fmt::format("the fault is reported on line {}, not {}", given.line, wanted.line);
  }
  return verdict;
}

std::string as_list(const Tensor& tensor, std::size_t axis, std::size_t& next) {
  if (axis == tensor.shape().size()) return tensor.get(next++).to_string();
  std::string items;
  for (std::int64_t i = 0; i < tensor.shape()[axis]; ++i)
    items += (i == 0 ? "" : ",") + as_list(tensor, axis + 1, next);
  return "[" + items + "]";
}

/// The program, after a comment with its arguments as `ir-eval` takes them.
std::string describe(const Trial& trial) {
  std::string text = trial.options.unchecked ? "# run: --unchecked" : "# run:";
  for (const auto& [name, value] : trial.options.fixed) text += " --fix " + name;
  for (const auto& [name, value] : trial.arguments) {
    const auto* tensor = std::get_if<Tensor>(&value);
    std::size_t next = 0;
    text += fmt::format(" {}={}", name,
                        tensor != nullptr ? as_list(*tensor, 0, next) : std::get<Scalar>(value).to_string());
  }
  return text + "\n" + trial.program.to_text();
}

std::string each_line(const std::string& text, const std::function<std::string(const std::string&)>& change) {
  std::istringstream lines(text);
  std::string changed;
  for (std::string line; std::getline(lines, line);) changed += change(line) + "\n";
  return changed;
}

std::string as_comment(const std::string& text) {
  return each_line(text, [](const std::string& line) { return "# " + line; });
}

std::string abridged(const std::string& text) {
  constexpr std::size_t longest = 400;
  return each_line(text, [](const std::string& line) {
    return line.size() > longest ? line.substr(0, longest) + " ..." : line;
  });
}

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

}  // namespace

std::string find_mismatch(std::uint64_t seed, const TrialRunner& run, Numerics numerics) {
  const bool plants_fault = seed % 4 == 0;
  const RandomProgram random = random_program(seed, numerics, plants_fault);
  const auto trial_of = [&](const std::string& text) { return make_trial(text, random.arguments, seed); };
  Verdict verdict = judge(trial_of(without_marks(random.marked_text)), run, plants_fault);
  if (verdict.difference.empty()) return "";
  const std::string small = shrink(random.marked_text, [&](const std::string& text) {
    try {
      Verdict now = judge(trial_of(text), run, plants_fault);
      if (now.difference.empty() || now.kinds != verdict.kinds) return false;
      verdict = std::move(now);
      return true;
    } catch (const Error&) {
      return false;  // It lost a declaration that it needs.
    }
  });
  return as_comment(fmt::format("seed {}: {}", seed, verdict.difference)) + describe(trial_of(small));
}

void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t seed)>& check) {
  const std::uint64_t first = from_environment("KILN_RANDOM_SEED", 1);
  const std::uint64_t end = first + from_environment("KILN_RANDOM_PROGRAMS", count);
  for (std::uint64_t seed = first; seed < end; ++seed) {
    CAPTURE(seed);
    check(seed);
  }
}

void check_random_programs(std::uint64_t count, const TrialRunner& run, Numerics numerics) {
  for_each_seed(count, [&](std::uint64_t seed) {
    const std::string mismatch = find_mismatch(seed, run, numerics);
    const std::string path = std::filesystem::absolute(fmt::format("mismatch-{}.kir", seed));
    if (!mismatch.empty()) std::ofstream(path) << mismatch;
    CHECK_MESSAGE(mismatch.empty(), path, " has:\n", abridged(mismatch));
  });
}

}  // namespace kiln::test
