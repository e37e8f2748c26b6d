// Very long and very deep programs are read, validated, printed, run and freed, on a small stack.

#include <pthread.h>

#include <array>
#include <exception>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"

using namespace kiln;
using kiln::test::error_of;

namespace {

// Sanitizers make frames several times as large, and everything slower.
#ifdef KILN_SANITIZED
constexpr std::size_t frame_factor = 8;
constexpr int many = 10'000;
#else
constexpr std::size_t frame_factor = 1;
constexpr int many = 100'000;
#endif
constexpr std::size_t chain_stack = frame_factor * 128 * 1024;
constexpr std::size_t nesting_stack = frame_factor * 2 * 1024 * 1024;

void on_stack_of(std::size_t bytes, const std::function<void()>& body) {
  struct Job {
    const std::function<void()>& body;
    std::exception_ptr failure = {};
  } job{body};
  const auto start = [](void* data) -> void* {
    Job& given = *static_cast<Job*>(data);
    try {
      given.body();
    } catch (...) {
      given.failure = std::current_exception();
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE_EQ(pthread_attr_setstacksize(&attributes, bytes), 0);
  pthread_t thread = {};
  REQUIRE_EQ(pthread_create(&thread, &attributes, start, &job), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  if (job.failure) std::rethrow_exception(job.failure);
}

/// `piece` again and again, with its number for `{0}` and the next for `{1}`.
std::string repeat(std::string_view piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(piece), i, i + 1);
  return text;
}

std::string program_with(const std::string& body) {
  return "program p {\n  param n: u32 = 3\n  buffer a: write u32[4] = 1\n\n  kernel k workgroup(1) groups(1) "
         "{\n    " +
         body + "\n  }\n}\n";
}

struct Outcome {
  std::string printed;
  int result = 0;  ///< a[0]
};

Outcome run(const std::string& body, std::size_t stack) {
  Outcome outcome;
  on_stack_of(stack, [&] {
    const Program program = parse(program_with(body));
    outcome = {program.to_text(), static_cast<int>(evaluate(program, {})["a"].get(0).to_int())};
  });
  return outcome;
}

void check_chain(const std::string& body, int expected) {
  const Outcome outcome = run(body, chain_stack);
  CHECK_EQ(outcome.result, expected);
  const bool prints_as_written = outcome.printed == program_with(body);
  CHECK(prints_as_written);
}

}  // namespace

TEST_CASE("many statements") {
  check_chain(
      "let v0 = n\n    " + repeat("let v{1} = v{0} + 2\n    ", many) + fmt::format("a[0] = v{}", many),
      3 + 2 * many);
}

TEST_CASE("long sums") {
  check_chain("a[0] = n" + repeat(" + n", many), 3 * (many + 1));
  // These literals wait for their type until the very end.
  check_chain("a[0] = " + repeat("1 + ", many) + "n", many + 3);
}

TEST_CASE("long chains of choices") {
  check_chain(
      repeat("if n + 4990 == {0} {{\n      a[0] = {1}\n    }} else ", 5000) + "{\n      return\n    }", 4994);
  check_chain("a[0] = " + repeat("n + 4990 == {0} ? a[1] + {0} : ", 5000) + "0", 4994);
}

TEST_CASE("nesting is allowed up to its limit") {
  struct Nest {
    std::string_view open, middle, close;
    int result;
  };
  for (const Nest& nest : std::vector<Nest>{{"(", "n", ")", 3},
                                            {"n - (", "n - n", ")", 0},
                                            {"abs(", "n", ")", 3},
                                            {"~", "n", "", 3},
                                            {"a[", "n", "]", 1},
                                            {"n > 0 ? ", "7", " : n", 7},
                                            {"if n > 0 {{", "a[0] = 5", "}}", 5},
                                            {"for j{0} in 2..n {{", "a[0] += 1", "}}", 2}}) {
    CAPTURE(nest.open);
    const auto body = [&](int depth) {
      return (nest.open.ends_with('{') ? "" : "a[0] = ") + repeat(nest.open, depth) +
             std::string(nest.middle) + repeat(nest.close, depth);
    };
    const Outcome outcome = run(body(256), nesting_stack);
    CHECK_EQ(outcome.result, nest.result);
    CHECK_EQ(parse(outcome.printed).to_text(), outcome.printed);
    for (const int depth : {257, many}) {
      CHECK_EQ(error_of([&] { run(body(depth), nesting_stack); }).code, ErrorCode::limit_exceeded);
    }
  }
  const std::string both = repeat("if n > 0 {{", 256) + "a[0] = " + repeat("1 + 1 * (", 256) + "n + n" +
                           repeat(")", 256) + repeat("}}", 256);
  CHECK_EQ(run(both, nesting_stack).result, 262);
}
