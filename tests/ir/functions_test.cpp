// Functions and imports in `.kir` text.

#include <filesystem>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>
#include <kiln/files.h>

#include "tests/support/checks.h"
#include "tests/support/folder.h"

using namespace kiln;
using namespace kiln::test;

namespace {

/// Four invocations, each with its element of `y`.
std::string around(const std::string& functions, const std::string& body) {
  return functions +
         "\nprogram p { buffer y: write i32[4] = 0\nkernel k workgroup(4) groups(1) { let me = local_index; "
         "let i = i32(me)\n" +
         body + "\n} }";
}

std::vector<std::int64_t> results(const Program& program) {
  CHECK_EQ(difference(evaluate(parse(program.to_text()), {}), evaluate(program, {})), "");
  const Tensor y = evaluate(program, {})["y"];
  return {y.get(0).to_int(), y.get(1).to_int(), y.get(2).to_int(), y.get(3).to_int()};
}

void check(const std::string& functions, const std::string& body, const std::vector<std::int64_t>& expected) {
  CAPTURE(body);
  CHECK_EQ(results(parse(around(functions, body))), expected);
}

Diagnostic refusal(const std::string& functions, const std::string& body = "") {
  return error_of([&] { parse(around(functions, body)); });
}

}  // namespace

TEST_CASE("a function takes its types from its arguments, or has its own") {
  check("fn square(x) { return x * x }", "y[me] = square(i) + i32(square(f32(i) + 0.5) * 4)",
        {1, 10, 29, 58});
  check("fn wrap(x: u32) -> u32 { return x - 56 }", "y[me] = i32(wrap(100)) + i", {44, 45, 46, 47});
  check("fn twice(x: u32) -> u32 { return 2 * x }", "var a: i32[twice(2)] = 7\ny[me] = a[3]", {7, 7, 7, 7});
}

TEST_CASE("a return leaves the function, and nothing else") {
  const std::string root =
      "fn root(x: i32) -> i32 {\nfor a in 0..9 { var b = i32(0)\nwhile b <= i32(a) { if b * b >= x { return "
      "b }\nb += 1 } }\nreturn -1 }";
  check(root, "for t in 0..2 { y[me] += root(i * i * i * i) }", {0, 2, 8, -2});
  check(root, "while root(y[me]) < i { y[me] += 1 }", {0, 1, 2, 5});
  check("fn set(a: i32[n], at: u32) { if at % 2 == 0 { return }\na[at] = i32(n) }", "set(y, me); y[me] += 1",
        {1, 5, 1, 5});
}

TEST_CASE("arguments are values, arrays are references, and the arm that is not chosen is not called") {
  check("fn swap(a: i32[n], p: u32, q: u32) { let t = a[p]; a[p] = a[q]; a[q] = t }",
        "var a: i32[2] = 1; a[1] = i; swap(a, 0, 1); y[me] = a[0] * 10 + a[1]", {1, 11, 21, 31});
  check("fn keep(a: i32[n], old: i32) -> i32 { a[0] = 9; return old }",
        "var a: i32[1] = i; let got = keep(a, a[0]); y[me] = got + a[0]", {9, 10, 11, 12});
  check("fn at(a: i32[n], p: u32) -> i32 { let v = a[p]\nreturn v }",
        "var a: i32[2] = 5; y[me] = me < 2 && at(a, me) > 0 ? at(a, me) : -1", {5, 5, -1, -1});
}

TEST_CASE("a function may hold barriers, shared arrays, atomics and workgroup operations") {
  check(
      "fn turn(x: i32) -> i32 { shared s: i32[4]\ns[local_index] = x; barrier\nlet r = s[(local_index + 1) % "
      "4]; barrier\nreturn r }",
      "let a = turn(i); y[me] = turn(a)", {2, 3, 0, 1});
  check("fn total(x) { return workgroup_sum(x) }\nfn count(a: i32[n], x: i32) { atomic_add(a[0], x) }",
        "let t = total(i); count(y, t)", {24, 0, 0, 0});
}

TEST_CASE("a function among the declarations sees those above it, and no word is reserved") {
  CHECK_EQ(
      results(parse(
          "program p { const fn = 3; param import: i32 = 2; buffer y: write i32[4]\nfn derivative(at: u32) { "
          "y[at] = fn * import }\nkernel k workgroup(4) groups(1) { derivative(local_index) } }")),
      std::vector<std::int64_t>{6, 6, 6, 6});
  CHECK_EQ(refusal("fn f() -> i32 { return i }", "y[me] = f()").code, ErrorCode::unknown_name);
}

TEST_CASE("a fault shows its line in the function, and the chain of calls") {
  const Diagnostic fault = error_of([] {
    evaluate(parse(around("fn inner(a: i32[n]) { a[n] = 1 }\nfn outer(a: i32[n]) { inner(a) }", "outer(y)")),
             {});
  });
  CHECK_EQ(fault.location.line, 1);
  std::vector<std::uint32_t> lines;
  for (const Note& note : fault.notes) {
    if (has(note.message, "call")) lines.push_back(note.location.line);
  }
  CHECK_EQ(lines, std::vector<std::uint32_t>{2, 5});
}

TEST_CASE("a function's mistakes are refused, whether or not it is called") {
  CHECK(has(refusal("fn f(x: i32) -> i32 { return f(x) }").message, "itself"));
  CHECK(has(refusal("fn f(x: i32) -> i32 { if x > 0 { return x } }").fix, "return"));
  CHECK(has(refusal("fn f(x: i32) { break }", "for t in 0..2 { f(i) }").message, "not inside a loop"));
  CHECK(has(refusal("fn f(x: i32) -> i32 { return x }", "y[me] = f(i, i)").message, "1 argument"));
  CHECK_EQ(refusal("fn f(x: f32) -> f32 { return x }", "let a = f(i)").code, ErrorCode::type_mismatch);
  CHECK_EQ(refusal("fn f(a: i32[n]) -> i32 { return atomic_add(a[0], 1) }", "let a = i > 0 ? f(y) : 0")
               .location.line,
           4);
}

TEST_CASE("a program that would explode is refused") {
  std::string functions = "fn g0(x) { return x + 1 }";
  for (int i = 1; i <= 60; ++i)
    functions += fmt::format("\nfn g{}(x) {{ return g{}(x) + g{}(x) }}", i, i - 1, i - 1);
  CHECK_EQ(refusal(functions, "y[me] = g60(i)").code, ErrorCode::limit_exceeded);
}

TEST_CASE("imports are relative to their file, are read once, and need leave") {
  const Folder folder;
  std::filesystem::create_directory(folder.path("lib"));
  folder.write("lib/base.kir",
               "\xEF\xBB\xBF"
               "const gain = 3\r\ntype T = i32\r\n");
  folder.write("lib/blocks.kir", "import \"base.kir\"\nfn boost(x: T) -> T { return x * gain }\n");
  const std::string text =
      around("import \"lib/blocks.kir\"\nimport \"lib/../lib/base.kir\"", "y[me] = boost(i) + gain");
  const std::string path = folder.write("main.kir", text);
  CHECK_EQ(results(read_kir(path)), std::vector<std::int64_t>{3, 6, 9, 12});
  CHECK_EQ(results(parse(text, {path, {{"gain", "1"}}, true})), std::vector<std::int64_t>{1, 2, 3, 4});
  CHECK(has(error_of([&] { parse(text, {path}); }).fix, "allow_imports"));

  folder.write("lib/base.kir", "import \"blocks.kir\"\n");
  const Diagnostic cycle = error_of([&] { read_kir(path); });
  CHECK(has(cycle.message, "imports"));
  CHECK(cycle.location.file.ends_with("base.kir"));
  std::filesystem::remove(folder.path("lib/base.kir"));
  CHECK(error_of([&] { read_kir(path); }).location.file.ends_with("blocks.kir"));
}
