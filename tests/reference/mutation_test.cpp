// The proof of the checker: correct kernels get one mistake each, and the reference must agree with a naive
// checker on whether that is a fault, and on where.

#include <filesystem>
#include <map>
#include <random>
#include <span>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "tests/reference/arguments.h"
#include "tests/reference/mutants.h"
#include "tests/reference/naive_checker.h"
#include "tests/support/folder.h"
#include "tests/support/random_program.h"
#include "tests/support/shrink.h"

namespace kiln::test {
namespace {

constexpr std::uint64_t max_steps = 400;

struct Outcome {
  TensorMap outputs;
  std::optional<Error> error;

  std::string report() const { return error ? error->what() : "no fault"; }
};

Outcome on_reference(const Program& program, const Arguments& arguments, int threads) {
  try {
    const auto ignore = [](std::string_view) {};
    return {evaluate(program, arguments, {.threads = threads, .max_steps = max_steps, .print = ignore}), {}};
  } catch (const Error& error) {
    return {{}, error};
  }
}

/// Empty if the naive checker bears the reference out.
std::string disagreement(const Outcome& outcome, const NaiveVerdict& naive) {
  if (!outcome.error) {
    if (naive.findings.empty()) return naive.order_shows ? "" : difference(outcome.outputs, naive.outputs);
    const Finding& missed = *naive.findings.begin();
    return fmt::format("missed: {} on line {}, {}", name_of(missed.code), missed.line, missed.who);
  }
  if (naive.findings.empty()) return "a false alarm";
  const Diagnostic& fault = outcome.error->diagnostic();
  const bool is_race = fault.code == ErrorCode::data_race;
  const auto is_at = [&](const Location& at, const Finding& finding) {
    return finding.code == fault.code && finding.line == at.line && finding.column == at.column;
  };
  const std::string who = fault.context.substr(0, fault.context.find(", global_id"));
  const auto is_this = [&](const Finding& finding) {
    return is_at(fault.location, finding) && (finding.who == who || naive.order_shows);
  };
  if (std::ranges::none_of(naive.findings, is_this)) {
    // A race gives the two checkers different values, and so perhaps different indices and branches.
    const bool may_follow_race = !is_race && fault.code != ErrorCode::uninitialized_read;
    return may_follow_race && naive.has(ErrorCode::data_race) ? "" : "the naive checker finds other faults";
  }
  const auto is_other_side = [&](const Finding& finding) {
    return is_at(fault.notes.at(0).location, finding);
  };
  return !is_race || std::ranges::any_of(naive.findings, is_other_side) ? "" : "the other access is wrong";
}

/// Returns the fault's name, or "harmless".
std::string judge(const Program& program, const Arguments& arguments) {
  const Outcome outcome = on_reference(program, arguments, 1);
  const Outcome threaded = on_reference(program, arguments, 3);
  INFO(program.to_text(), outcome.report());
  CHECK_EQ(disagreement(outcome, check_naively(program, arguments, max_steps)), "");
  CHECK_EQ(threaded.report(), outcome.report());
  CHECK_EQ(difference(threaded.outputs, outcome.outputs), "");
  return outcome.error ? std::string(name_of(outcome.error->code())) : "harmless";
}

/// For each mutation, how many mutants had each verdict.
class Tally {
 public:
  void add(std::size_t mutation, const std::string& verdict) { ++counts_[mutation][verdict]; }
  int of(Mutation mutation, const std::string& verdict) {
    return counts_[static_cast<std::size_t>(mutation)][verdict];
  }

  std::string text() const {
    std::string text;
    for (const auto& [mutation, verdicts] : counts_) {
      text += fmt::format("\n{}:", mutation_names.at(mutation));
      for (const auto& [verdict, count] : verdicts) text += fmt::format(" {} {};", count, verdict);
    }
    return text;
  }

 private:
  std::map<std::size_t, std::map<std::string, int>> counts_;
};

TEST_CASE("every mutant of the classic kernels is reported, or is harmless") {
  Tally tally;
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(source_path("tests/reference/kernels"))) {
    files.push_back(entry.path());
  }
  std::ranges::sort(files);
  int seeds = 0;
  for_each_seed(3, [&](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    // Every mutant of a file is tried, so after the first few seeds each gets only one file.
    const bool tries_all = ++seeds <= 3;
    for (const std::filesystem::path& file :
         std::span(files).subspan(tries_all ? 0 : seed % files.size(), tries_all ? files.size() : 1)) {
      const Program program = parse(contents_of(file));
      const Arguments arguments =
          arguments_for(program, [&] { return static_cast<int>(4 + random() % 9); }, seed);
      REQUIRE_EQ(judge(program, arguments), "harmless");
      for (std::size_t kind = 0; kind < mutation_names.size(); ++kind) {
        const auto mutation = static_cast<Mutation>(kind);
        for (std::size_t i = count_mutants(program, mutation); i-- > 0;) {
          tally.add(kind, judge(make_mutant(program, mutation, i), arguments));
        }
      }
    }
  });
  MESSAGE(tally.text());
  // Agreement would mean little if the mutants had no faults.
  CHECK_GT(tally.of(Mutation::drop_barrier, "data-race"), 0);
  CHECK_GT(tally.of(Mutation::guard_barrier, "barrier-divergence"), 0);
  CHECK_GT(tally.of(Mutation::drop_guard, "out-of-bounds"), 0);
  CHECK_GT(tally.of(Mutation::drop_write, "uninitialized-read"), 0);
  CHECK_GT(tally.of(Mutation::drop_write, "unwritten-output"), 0);
  CHECK_GT(tally.of(Mutation::drop_write, "step-limit"), 0);
  CHECK_GT(tally.of(Mutation::shift_index, "data-race"), 0);
  CHECK_GT(tally.of(Mutation::shift_index, "harmless"), 0);
  CHECK_GT(tally.of(Mutation::plain_atomic, "data-race"), 0);
}

TEST_CASE("so is a mutant of each kind of a random program") {
  Tally tally;
  const auto try_mutants = [&](std::uint64_t seed) {
    const RandomProgram generated = random_program(seed, {}, seed % 4 == 0);
    const Program program = parse(without_marks(generated.marked_text));
    if (judge(program, generated.arguments) != "harmless") return;
    std::mt19937_64 random(seed);
    for (std::size_t kind = 0; kind < mutation_names.size(); ++kind) {
      const auto mutation = static_cast<Mutation>(kind);
      const std::size_t count = count_mutants(program, mutation);
      if (count != 0)
        tally.add(kind, judge(make_mutant(program, mutation, random() % count), generated.arguments));
    }
  };
  // These seeds are known to give faulty mutants, whichever others are asked for.
  constexpr std::uint64_t known = 30;
  for (std::uint64_t seed = 1; seed <= known; ++seed) try_mutants(seed);
  CHECK_GT(tally.of(Mutation::drop_barrier, "data-race"), 0);
  CHECK_GT(tally.of(Mutation::guard_barrier, "barrier-divergence"), 0);
  CHECK_GT(tally.of(Mutation::drop_guard, "out-of-bounds"), 0);
  CHECK_GT(tally.of(Mutation::drop_write, "unwritten-output"), 0);
  CHECK_GT(tally.of(Mutation::shift_index, "out-of-bounds"), 0);
  for_each_seed(10, [&](std::uint64_t seed) { try_mutants(known + seed); });
  MESSAGE(tally.text());
}

}  // namespace
}  // namespace kiln::test
