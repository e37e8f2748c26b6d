// Programs that break a rule: each gets its code, its place and a fix.

#include "ir/core/validate.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "ir/core/operators.h"
#include "tests/support/checks.h"

using namespace kiln;
using kiln::test::error_of;

namespace {

constexpr std::string_view preamble =
    "program p { const tile = 4; param n: u32; param s: i32; param x: f32; param c: bool\n"
    "buffer source: read f32[n]; buffer out: write f32[n]; buffer h: write f16[]; buffer m: scratch u32[n, "
    "2]\n"
    "view window: f32[n] of source\n";

std::string outside(std::string_view line) { return fmt::format("{}{}\n}}", preamble, line); }

std::string inside(std::string_view line) {
  return outside(fmt::format("kernel k workgroup(48) groups(1) {{ {}\n}}", line));
}

/// A line with `@` before the place that the error must point at, and words that the report must have.
struct Case {
  std::string_view line;
  std::string_view words;
};

void check(ErrorCode code, std::string (*wrap)(std::string_view), std::initializer_list<Case> cases) {
  for (const Case& each : cases) {
    std::string text = wrap(each.line);
    const std::size_t mark = text.find('@');
    text.erase(mark, 1);
    INFO(each.line);
    const Diagnostic report = error_of([&] { parse(text); });
    const std::string whole = Error(report).what();
    INFO(whole);
    CHECK_EQ(name_of(report.code), name_of(code));
    CHECK_EQ(report.location.line, 4);
    CHECK_EQ(report.location.column, mark - text.rfind('\n', mark - 1));
    CHECK(whole.find(each.words) != std::string::npos);
  }
}

}  // namespace

TEST_CASE("syntax") {
  check(ErrorCode::syntax, inside,
        {{"let v = 1@.", "digits on both sides"},
         {"let v = @.5", "digits on both sides"},
         {"let v = @1.0f", "no suffixes"},
         {"let v = @0x10000000000000000", "64 bits"},
         {"let v = 1 < 2 @< 3", "do not chain"},
         {"let v = 1 @2", "end of the statement"},
         {"let v = (1 + 2@]", "close the `(` at line 4"},
         {"let v = global_id.@w", "global_id.x"},
         {"let v = @if c { 1 }", "c ? a : b"},
         {"let v = n @$ 1", "unexpected character `$`"},
         {"let v = n @− 1", "ASCII"},
         {"var v: f32@", "first value"},
         {"if n @= 1 {}", "`==`"},
         {"for @(i = 0; i < n; i++) {}", "for i in 0..n"},
         {"@else {}", "right after"},
         {"@barier", "did you mean `barrier`?"},
         {"@param q: u32", "inside a kernel"},
         {"@local_index = 1", "only a `var`"},
         {"shared t: f32[4] @= 0", "no first value"},
         {"assert c@", "add a message"},
         {"print @\"open", "not closed"},
         {R"(print "a@\q")", "unknown escape"},
         {"atomic_add(m@, 1)", "a[i]"},
         {"@/* c */", "block comments"}});
  check(ErrorCode::syntax, outside,
        {{"@bufer b: read f32[n]", "did you mean `buffer`?"},
         {"buffer b: @f32[n]", "`read_write`"},
         {"buffer b: read f32@", "`f32[]` is a scalar"},
         {"kernel k @groups(1) {}", "`workgroup`"},
         {"kernel k @workgroup(1, 1, 1, 1) groups(1) {}", "1 to 3"},
         {"} @program q {", "one program"}});
  for (const char* cut : {"", "# nothing", "program", "program p {", "program p { let v = 1 +"}) {
    CHECK_EQ(error_of([&] { parse(cut); }).code, ErrorCode::syntax);
  }
}

TEST_CASE("names") {
  check(ErrorCode::unknown_name, inside,
        {{"out[0] = @sorce[0]", "did you mean `source`?"},
         {"let v = @globl_id.x", "did you mean `global_id`?"},
         {"let v = @sqr(x)", "did you mean `sqrt`?"},
         {"let v: @f23 = 1", "did you mean `f32`?"},
         {"let v = @source(0)", "square brackets"},
         {"let v = @v", "unknown name `v`"},
         {"if c { let v = 1 }; out[@v] = 0", "unknown name `v`"},
         {"for i in 0..n {}; @i = 0", "unknown name `i`"}});
  check(ErrorCode::duplicate_name, inside,
        {{"let @n = 1", "1:35: note: `n` is declared here"},
         {"var @tile = 1", "already declared"},
         {"for i in 0..n { for @i in 0..n {} }", "already declared"}});
  check(ErrorCode::duplicate_name, outside,
        {{"type @x = f32", "already declared"},
         {"kernel k workgroup(1) groups(1) {}; kernel @k workgroup(1) groups(1) {}", "already declared"}});
  check(ErrorCode::invalid_program, inside,
        {{"let @f32 = 1", "reserved"}, {"let @inf = 1", "reserved"}, {"var @group_id = 1", "reserved"}});
}

TEST_CASE("a habit from another language is answered with kiln's way") {
  check(ErrorCode::syntax, inside,
        {{"@__syncthreads()", "write `barrier`."},
         {"barrier@()", "no parentheses"},
         {"@uint i = 0", "`var x: u32 = 0`"},
         {"@atomicCAS(m[0, 0], 0, 1)", "write `atomic_compare_exchange`"},
         {"if c {} @elif c {}", "`else if`"},
         {"if c @and c {}", "`&&`"},
         {"let v = x *@* 2", "pow(x, y)"},
         {"let v = m[0]@[1]", "a[i, j]"},
         {"m[0]@[1] = 2", "a[i, j]"},
         {"shared t: f32[4]@[4]", "a[i, j]"},
         {"var a: f32[2] = @[1, 2]", "no lists"},
         {"for i in 0..@=n {}", "lo..hi + 1"}});
  check(ErrorCode::unknown_name, inside,
        {{"let v = @threadIdx.x", "write `local_id`"},
         {"let v = @gl_GlobalInvocationID.x", "write `global_id`"},
         {"let v = @subgroup_id", "no subgroup shows"},
         {"let v: @float = 1", "write `f32`"},
         {"let v = @float(n)", "write `f32`"},
         {"let v = @tan(x)", "sin(x) / cos(x)"},
         {"for i in @range(n) {}", "lo..hi"},
         {"if c { let half = 1 }; let v = @half", "declare it before"}});
  CHECK_NOTHROW(parse(inside("let half = n / 2; let and = half; var or = and + and\nor = and")));
}

TEST_CASE("types") {
  check(ErrorCode::type_mismatch, inside,
        {{"let v = x + @n", "f32 and u32"},
         {"let v = n * @x", "cast the u32 to f32"},
         {"var sum = 0; sum += @x", "`var sum: f32 = 0`"},
         {"let v = n << @s", "u32 and i32"},
         {"let v = c ? x : @n", "arms"},
         {"let v = @n ? x : x", "x != 0"},
         {"let v = @x % x", "floats have no `%`"},
         {"let v = @h[] + h[]", "only for storage"},
         {"let v = @h[] == h[]", "only for storage"},
         {"let v = @c + c", "not bool"},
         {"let v = !@n", "takes bool"},
         {"let v = sqrt(@n)", "f32 or f64"},
         {"let v = @min(n)", "takes 2 arguments"},
         {"let v = n * @0.5", "whole number"},
         {"let v = n + @-1", "from 0 to 4294967295"},
         {"let v = @4294967296", "does not fit u32"},
         {"let v: i8 = @128", "from -128 to 127"},
         {"let v = x * @1e39", "does not fit f32"},
         {"let v: f64 = @x", "must be f64"},
         {"let v = @bitcast<u64>(x)", "differ in size"},
         {"let v = @bitcast<u8>(c)", "bool"},
         {"let v = workgroup_sum(@c)", "not bool"},
         {"let v = workgroup_shuffle(x, @s)", "must be u32"},
         {"let v = @source", "source[i]"},
         {"let v = @n[0]", "not an array"},
         {"let v = @m[0]", "2 dimensions, but is given 1 index"},
         {"let v = source[@x]", "an index"},
         {"@h = 1", "h[]"},
         {"var v = 1; @v[] = 2", "not an array"},
         {"out[0] = @n", "`out` is declared here"},
         {"out[0] &= @x", "not f32"},
         {"h[] += @1", "only for storage"},
         {"if @1 {}", "`true` or `false`"},
         {"while @n {}", "a condition"},
         {"for i in @x..x {}", "integer"},
         {"for i in n..@s {}", "bounds"},
         {"for i in 0..n step @s {}", "step"},
         {"@atomic_min(out[0], x)", "i32 or u32"},
         {"atomic_add(m[0, 0], @s)", "must be u32"},
         {"@atomic_compare_exchange(m[0, 0], 1)", "takes 3 arguments"},
         {"shared t: f32[@1.5]", "integer"}});
  check(ErrorCode::type_mismatch, outside,
        {{"buffer b: read f32[@x]", "a dimension"},
         {"param q: u32 = @1.5", "whole number"},
         {"const q: u32 = @i32(1)", "must be u32"},
         {"require @n, \"\"", "a condition"},
         {"@view v: u32[n] of out", "only a `read` buffer"},
         {"view v: f32[n] of out offset(@x)", "an offset"},
         {"kernel k workgroup(1) groups(@x) {}", "a group count"}});
}

TEST_CASE("what may be written, and where things may stand") {
  check(ErrorCode::invalid_program, inside,
        {{"@source[0] = 1", "`read` buffer"},
         {"@window[0] = 1", "a view of a `read` buffer"},
         {"@atomic_add(source[0], 1)", "`read` buffer"},
         {"@n = 1", "not a variable"},
         {"@tile = 1", "is a constant"},
         {"let v = 1; @v += 1", "`var` instead of `let`"},
         {"for i in 0..n { @i = 0 }", "not a variable"},
         {"var a: u32[2] = 0; @atomic_add(a[0], 1)", "private"},
         {"@workgroup_sum(x)", "not used"},
         {"if c { @break }", "not inside a loop"},
         {"@continue", "not inside a loop"},
         {"region \"r\" { @shared t: f32[1] }", "top level"},
         {"shared t: f32[@n]", "`const`"},
         {"var a: f32[@0] = 0", "at least 1"},
         {"var a: f32[@1 - 2] = 0", "negative"},
         {"let v = c ? 1 + @workgroup_sum(x) : 0", "an arm of `?:`"},
         {"let v = c || @atomic_add(m[0, 0], 1) > 0", "the right side of `||`"},
         {"while @workgroup_max(n) > 0 {}", "`while` condition"},
         {"let v = @workgroup_sum(x, 32)", "divides"},
         {"let v = @workgroup_scan(x, 3)", "power of two"},
         {"let v = workgroup_sum(x, @0)", "power of two"},
         {"let v = workgroup_sum(x, @n)", "`const`"}});
  check(ErrorCode::invalid_program, outside,
        {{"let v = @source[0]", "only inside a kernel"},
         {"buffer b: read f32[@local_index]", "only inside a kernel"},
         {"require @workgroup_sum(n) > 0, \"\"", "only inside a kernel"},
         {"kernel k workgroup(1) groups(@group_size.x) {}", "only inside a kernel"},
         {"kernel k workgroup(@n) groups(1) {}", "`const`"},
         {"kernel @k workgroup(4, 0) groups(1) {}", "no invocations"},
         {"param q: u32 = @n", "`const`"},
         {"buffer b: read_write f32[n] = @0", "cannot be filled"},
         {"@view v: f32[n] of window", "not a buffer"},
         {"@view v: f32[n, 2] of out strides(1)", "2 dimensions, but 1 stride"}});
  check(ErrorCode::invalid_size, outside, {{"buffer b: write f32[n, @-1]", "negative"}});
  parse(inside("let v = workgroup_sum(x, 16) > 0 && c ? 1 : 0; while c { let u = atomic_or(m[0, 0], v) }"));
}

TEST_CASE("limits") {
  check(ErrorCode::limit_exceeded, outside,
        {{"buffer @b: read u8[1, 1, 1, 1, 1, 1, 1, 1, 1]", "limit of 8"},
         {"buffer @b: read u8[65536, 65536]", "4294967295"},
         {"buffer @b: read u8[4294967296]", "4294967295"},
         {"kernel @k workgroup(32, 33) groups(1) {}", "1024"},
         {"kernel @k workgroup(1 << 32) groups(1) {}", "1024"}});
  check(ErrorCode::limit_exceeded, inside,
        {{"shared a: f32[512, 512]; shared @b: u8[1]", "1 MiB"},
         {"shared @a: f64[1 << 31, 1 << 31, 1 << 31]", "1 MiB"},
         {"if c { var a: f64[8192] = 0 }; var @b: u8[1] = 0", "64 KiB"}});
  parse(
      outside("buffer b: read u8[65535, 65537, 1, 1, 1, 1, 1, 1]; kernel k workgroup(32, 32) groups(1) {}"));
  const Diagnostic huge = error_of([] { parse(std::string(ir::limits::text_bytes + 1, ' ')); });
  CHECK_EQ(huge.code, ErrorCode::limit_exceeded);
}

TEST_CASE("a list that is far too long is refused before it is read") {
  std::string ones;
  for (int i = 0; i < 65; ++i) ones += "1, ";
  // Reading on would meet the `$`.
  for (const char* start : {"out@[", "let v = source@[", "let v = min@(", "var v: f32@["}) {
    check(ErrorCode::limit_exceeded, inside, {{start + ones + "$", "limit of rank is 8"}});
  }
}

TEST_CASE("no size depends on a constant that has overflowed") {
  check(ErrorCode::invalid_size, outside,
        {{"const k: u32 = 65536 * 65537; buffer b: read f32[@k]", "overflowed"},
         {"const k: u32 = 1 - 2; const j = k >> 30; let m2 = j + n; view v: f32[n] of source offset(@m2)",
          "overflowed"},
         {"const k = (1 << 62) * 4 + 1; kernel g workgroup(1) groups(@k) {}", "overflowed"},
         {"const k: i32 = 2147483647 * 2147483647; kernel g workgroup(@k) groups(1) {}", "overflowed"}});
  check(ErrorCode::invalid_size, inside, {{"shared t: f32[@4611686018427387904 * 4 + 1]", "overflowed"}});
  const std::string sized = outside("const k: u32 = 2; buffer b: read f32[k]");
  CHECK_EQ(error_of([&] { parse(sized, {.overrides = {{"k", "65536 * 65536"}}}); }).code,
           ErrorCode::invalid_size);
  // Elsewhere it wraps like any other arithmetic, and an arm that is not chosen does not count.
  const Program program = parse(outside(
      "const hash: u32 = 65536 * 65537; const pad: u32 = tile > 8 ? tile - 8 : 2; buffer b: read u32[pad]; "
      "kernel k workgroup(1) groups(1) { m[hash % 2, 0] = hash }"));
  CHECK_EQ(program.buffers().back().dims.at(0), "2");
  CHECK(program.to_text().find("] = 65536\n") != std::string::npos);
}

TEST_CASE("a report shows control characters as escapes") {
  using namespace std::string_literals;
  const Error error(ErrorCode::assertion, "a\0b\x1b[2J\r"s, "look.");
  CHECK_EQ(std::string(error.what()), "error[assertion]: a\\x00b\\x1b[2J\\x0d\nFix: look.");
}

TEST_CASE("encodings") {
  using namespace std::string_view_literals;
  const auto message = [](std::string_view text) { return error_of([&] { parse(text); }).message; };
  for (const std::string_view text : {"\xff\xfep\0r\0"sv, "\xfe\xff\0p\0r"sv, "p\0r\0o\0"sv}) {
    CHECK_EQ(message(text), "the text is UTF-16, and kiln reads UTF-8");
  }
  CHECK_EQ(message("\xff\xfe\0\0p\0\0\0"sv), "the text is UTF-32, and kiln reads UTF-8");
  for (const char* bad : {"# caf\xe9\n", "# \xc0\x80", "# \xed\xa0\x80", "\"\xe2\x82\"", "\xff"}) {
    CHECK(message(bad).starts_with("the text is not valid UTF-8"));
  }
}

TEST_CASE("a report counts characters, and shows the line without its BOM or CR") {
  const Diagnostic report = error_of([] {
    parse("\xef\xbb\xbfprogram p { require true, \"éé\";\tlet v = oops + 1 }\r\n", {.file_name = "a.kir"});
  });
  CHECK_EQ(report.location.file, "a.kir");
  CHECK_EQ(report.location.column, 41);
  CHECK_EQ(report.location.length, 4);
  CHECK_EQ(report.location.source_line, "program p { require true, \"éé\";\tlet v = oops + 1 }");
}

TEST_CASE("a module that did not come from text keeps to the same rules") {
  ir::Module module = ir::module_of(parse(inside("if c { let v = n }; let u = n")));
  ir::Block& body = module.kernels[0].body;
  const auto code = [&](ir::Origin origin) { return error_of([&] { ir::validate(module, origin); }).code; };

  SUBCASE("a symbol out of scope") {
    body[1].exprs[0] = ir::ref(body[0].blocks[0][0].symbol);
    CHECK_EQ(code(ir::Origin::pass), ErrorCode::unknown_name);
  }
  SUBCASE("a symbol declared twice, even in separate scopes") {
    body[1] = body[0].blocks[0][0];
    CHECK_EQ(code(ir::Origin::pass), ErrorCode::duplicate_name);
  }
  SUBCASE("a name that hides another, which a pass may do") {
    body[1].symbol = ir::make_symbol({.name = "n"});
    CHECK_EQ(code(ir::Origin::user), ErrorCode::duplicate_name);
    ir::validate(module, ir::Origin::pass);
  }
  SUBCASE("a name that is no identifier") {
    body[1].symbol = ir::make_symbol({.name = "a-b"});
    CHECK_EQ(code(ir::Origin::user), ErrorCode::invalid_program);
  }
  SUBCASE("nesting that text could not hold") {
    for (int i = 0; i < 257; ++i) body[1].exprs[0] = ~body[1].exprs[0];
    CHECK_EQ(code(ir::Origin::user), ErrorCode::limit_exceeded);
    ir::validate(module, ir::Origin::pass);
  }
  SUBCASE("a statement without its parts is a bug in kiln") {
    body[0].blocks.clear();
    CHECK_EQ(code(ir::Origin::pass), ErrorCode::internal);
  }
}
