// Reading and printing programs that are valid.

#include <cstdlib>
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "ir/core/operators.h"
#include "ir/core/validate.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "tests/support/checks.h"

using namespace kiln;
using kiln::test::error_of;

namespace {

std::string in_kernel(std::string_view body, std::string_view declarations = "") {
  return fmt::format(
      "program p {{ param n: u32; param s: i32; param w: u64; param x: f32; param d: f64; param c: bool\n"
      "buffer a: read_write f32[n]; buffer h: write f16[n]; buffer m: read_write u32[n, 2]\n{}\n"
      "kernel k workgroup(64) groups(1) {{\n{}\n}}\n}}",
      declarations, body);
}

/// Parses, and checks that printing is a fixed point.
Program round_trip(std::string_view text, const ParseOptions& options = {}) {
  const Program program = parse(text, options);
  CHECK_EQ(parse(program.to_text()).to_text(), program.to_text());
  return program;
}

ir::Expr last_value(const Program& program) {
  return ir::module_of(program).kernels.back().body.back().value();
}

ir::Expr read(std::string_view expr, std::string_view declarations = "") {
  return last_value(round_trip(in_kernel(fmt::format("let v = {}", expr), declarations)));
}

Scalar constant(std::string_view expr, std::string_view declarations = "") {
  const std::optional<Scalar> value = ir::as_constant(read(expr, declarations));
  REQUIRE(value);
  return *value;
}

}  // namespace

TEST_CASE("a program with every declaration and statement prints as it was written") {
  const std::string text = R"(program all {
  param n: u32
  param eps: f32 = 1e-05
  let half = n / 2
  require n > 0, "say \"why\"\n"
  buffer x: read f32[n, 4]
  buffer y: write i32[half] = -1
  buffer z: read_write u32[]
  buffer t: scratch bf16[n] = 0.5
  view bytes: u8[n, 2] of x strides(16, 0) offset(half)
  view dense: i32[half] of y

  kernel first workgroup(8, 1, 2) groups(ceil_div(n, 8), 2) {
    shared tile: f32[16, 2]
    var sums: f64[2] = 0.0
    var j = i64(3)
    unroll for i in -2..2 {
      sums[i & 1] += f64(x[local_id.x, 0])
    }
    for i in local_index..n step group_size.x {
      if i == 1 {
        continue
      } else if i == 2 {
        break
      } else {
        j <<= 1
      }
    }
    while j > 0 {
      j -= workgroup_shuffle(j, 3, 4)
    }
    barrier
    atomic_add(z[], atomic_compare_exchange(z[], 1, 2))
    assert u32(bytes[0, 1]) != 7, "résumé"
    print "j", j, 1.5
    region "end" {
      return
    }
  }

  kernel second workgroup(1) groups(1) {
  }
}
)";
  CHECK_EQ(parse(text).to_text(), text);
}

TEST_CASE("operators bind as the manual says, and print with the fewest parentheses") {
  const auto root = [](std::string_view expr) { return ir::info(read(expr)->op).name; };
  CHECK_EQ(root("n + n * n"), "+");
  CHECK_EQ(root("n << n + n"), "<<");
  CHECK_EQ(root("n & n << n"), "&");
  CHECK_EQ(root("n ^ n & n"), "^");
  CHECK_EQ(root("n | n ^ n"), "|");
  CHECK_EQ(root("n & 1 == 0"), "==");
  CHECK_EQ(root("c || c && n < 1"), "||");
  CHECK_EQ(root("c || c ? n : n"), "select");
  CHECK_EQ(root("-s * s"), "*");
  for (const char* kept : {"n - (n - n)", "n - n - n", "(n + n) * n", "-(s + s)", "(n < n) == c", "!(c && c)",
                           "(c ? c : c) ? n : n", "c ? n : c ? 1 : 2", "c ? c ? 1 : 2 : n", "(c ? n : 1) + n",
                           "x + (x + x)", "s - -1", "--s"}) {
    CHECK_EQ(ir::print(read(kept)), kept);
  }
  CHECK_EQ(ir::print(read("((n) + ((n * n)))")), "n + n * n");
}

TEST_CASE("a literal takes its type from its context") {
  const std::vector<std::pair<const char*, DType>> cases = {{"7", u32},
                                                            {"-7", i32},
                                                            {"1.5", f32},
                                                            {"1e3", f32},
                                                            {"-inf", f32},
                                                            {"1 + -2", i32},
                                                            {"1 + 2.5", f32},
                                                            {"sqrt(2)", f32},
                                                            {"1 + 2 + w", u64},
                                                            {"1 << w", u64},
                                                            {"d * (1 / 3)", f64},
                                                            {"c ? 1 : d", f64},
                                                            {"c ? 1 : h[0]", f16},
                                                            {"max(1, 2) * s", i32},
                                                            {"exp(1) + d", f64},
                                                            {"(c ? 1 : 2) + s", i32},
                                                            {"workgroup_sum(1) + x", f32},
                                                            {"1 < 2.5", boolean},
                                                            {"~0 & w", u64}};
  for (const auto& [text, type] : cases) {
    CAPTURE(text);
    CHECK_EQ(read(text)->type, type);
  }
  const auto stored = [](std::string_view body) { return last_value(round_trip(in_kernel(body)))->type; };
  CHECK_EQ(stored("let v: i64 = 1 << 40"), i64);
  CHECK_EQ(stored("var v = d; v += 1"), f64);
  CHECK_EQ(stored("h[0] = c ? 1 : 0.5"), f16);
  CHECK_EQ(stored("for i in 0..w step 2 {}"), u64);
  CHECK_EQ(stored("for i in 0..4 step s {}"), i32);
  CHECK_EQ(stored("for i in i64(0)..4 {}"), i64);
  CHECK_EQ(read("f64(1 + 2)")->args[0]->type, u32);
}

TEST_CASE("a bare literal in a cast converts from its exact value") {
  CHECK_EQ(constant("f64(0.1)"), Scalar(0.1));
  CHECK_EQ(constant("u64(18446744073709551615)"), Scalar(~std::uint64_t{0}));
  CHECK_EQ(constant("i64(9007199254740993.5)"), Scalar(std::int64_t{9007199254740993}));
  CHECK_EQ(constant("u32(-1)"), Scalar(0xffff'ffffU));
  CHECK_EQ(constant("u8(300)"), Scalar(std::uint8_t{44}));
  CHECK_EQ(constant("u8(300.0)"), Scalar(std::uint8_t{255}));
  CHECK_EQ(constant("i32(-1e30)"), Scalar(-2147483647 - 1));
  CHECK_EQ(constant("i32(-2.9)"), Scalar(-2));
  CHECK_EQ(constant("i32(nan)"), Scalar(0));
  CHECK_EQ(constant("bool(1e-999)"), Scalar(true));
  CHECK_EQ(constant("f16(1e9)").bits(), 0x7c00);
  CHECK_EQ(constant("-0.0").bits(), 0x8000'0000);
  CHECK_EQ(constant("bitcast<f32>(0x7fc00123)").bits(), 0x7fc00123);
  CHECK_EQ(constant("bitcast<u64>(1.0)").bits(), 0x3ff0'0000'0000'0000);
  CHECK_EQ(constant("bitcast<f16>(0x3c00)").to_double(), 1);
}

TEST_CASE("decimal text is rounded once") {
  // Each lies just off a tie of its type, and on that tie once it is a double.
  CHECK_EQ(ir::parse_number("1.00000005960464477539062500000001", f32).bits(), 0x3f80'0001);
  CHECK_EQ(ir::parse_number("1.000000059604644775390625", f32).bits(), 0x3f80'0000);
  CHECK_EQ(ir::parse_number("1.00048828125000000000001", f16).bits(), 0x3c01);
  CHECK_EQ(ir::parse_number("1.00146484374999999999999", f16).bits(), 0x3c01);
  CHECK_EQ(ir::parse_number("1.00390625000000000000001", bf16).bits(), 0x3f81);
  CHECK_EQ(ir::parse_number("65519.99999999999999999", f16).bits(), 0x7bff);
  CHECK_EQ(ir::parse_number("9007199791611905", f32).bits(), 0x5a00'0001);  // 2^53 + 2^29 + 1
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const std::uint64_t digits = random();
    const std::string text = fmt::format("0.{}e{}", digits, static_cast<int>(random() % 88) - 50);
    CAPTURE(text);
    CHECK_EQ(ir::parse_number(text, f32), Scalar(std::strtof(text.c_str(), nullptr)));
    CHECK_EQ(ir::parse_number(text, f64), Scalar(std::strtod(text.c_str(), nullptr)));
  }
}

TEST_CASE("parse_number takes one literal that fits") {
  CHECK_EQ(ir::parse_number("-0x80", i8), Scalar(std::int8_t{-128}));
  CHECK_EQ(ir::parse_number("+.5", f32), Scalar(0.5F));
  CHECK_EQ(ir::parse_number("5e-324", f64).bits(), 1);
  CHECK_EQ(ir::parse_number("true", boolean), Scalar(true));
  const std::vector<std::pair<const char*, DType>> bad = {
      {"128", i8},    {"-1", u32},    {"1.0", i32},   {"nan", u32},  {"1e39", f32},
      {"65520", f16}, {"1e999", f64}, {"", f32},      {"1e", f32},   {"--1", i32},
      {"0x", u32},    {"1 ", u32},    {"2", boolean}, {"true", u32}, {"18446744073709551616", u64}};
  for (const auto& item : bad) {
    CAPTURE(item.first);
    CHECK_EQ(error_of([&] { ir::parse_number(item.first, item.second); }).code, ErrorCode::invalid_argument);
  }
}

TEST_CASE("constants of every type survive printing, wherever they stand") {
  std::mt19937_64 random(2);
  const ir::Module host = ir::module_of(parse(in_kernel("print \"\"")));
  for (const DType type : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64}) {
    const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(type) - 1);
    for (const std::uint64_t bits :
         {std::uint64_t{0}, std::uint64_t{1}, sign, sign - 1, ~std::uint64_t{0}, random(), random()}) {
      const ir::Expr value = ir::constant(Scalar::from_bits(type, bits));
      ir::Module module = host;
      std::vector<ir::Expr>& exprs = module.kernels[0].body[0].exprs;
      exprs = {value, ir::convert(ir::Op::cast, f64, value), ir::select(ir::constant(true), value, value)};
      if (type != boolean && is_arithmetic(type)) {
        exprs.insert(exprs.end(), {-value, value + -value, (value * value) < value, -(value + value)});
      }
      CAPTURE(ir::print(module));
      const Program again = parse(ir::print(module));
      for (std::size_t i = 0; i < exprs.size(); ++i) {
        const ir::Expr& reread = ir::module_of(again).kernels[0].body[0].exprs[i];
        CHECK_EQ(reread->op, exprs[i]->op);
        CHECK_EQ(reread->type, exprs[i]->type);
        for (const ir::Expr& node : ir::post_order(reread)) {
          if (node->op == ir::Op::constant && node->type != boolean)
            CHECK_EQ(ir::as_constant(node), ir::as_constant(value));
        }
      }
    }
  }
}

TEST_CASE("an untyped constant is worked out in 64 bits, and is then a literal") {
  CHECK_EQ(constant("u64(big)", "const big = 1 << 40"), Scalar(std::uint64_t{1} << 40));
  CHECK_EQ(constant("less", "const less = 1 - 2"), Scalar(-1));
  CHECK_EQ(constant("-tile", "const tile = 4 * 4"), Scalar(-16));
  CHECK_EQ(constant("f64(third)", "const third = 1.0 / 3"), Scalar(1.0 / 3));
  CHECK_EQ(constant("u64(top)", "const top = 0xffffffffffffffff - 1"), Scalar(~std::uint64_t{1}));
  CHECK_EQ(constant("pick", "const wide = 5000000000 > 1; const pick = wide ? 3 : 4"), Scalar(3U));
  CHECK_EQ(constant("k", "const k: i64 = 2 + 3"), Scalar(std::int64_t{5}));
  CHECK_EQ(read("x * tile", "const tile = 16")->type, f32);
  CHECK_EQ(read("F(n)", "type G = f64; type F = G")->type, f64);
}

TEST_CASE("the caller may override constants and types") {
  const std::string text =
      in_kernel("let v = F(area)", "const tile = 4; const area = tile * tile\ntype F = f32");
  CHECK(ir::overridable_names(text) == std::vector<std::string>{"tile", "area", "F"});
  const auto with = [&](std::map<std::string, std::string> overrides) {
    return *ir::as_constant(last_value(parse(text, {.overrides = std::move(overrides)})));
  };
  CHECK_EQ(with({}), Scalar(16.0F));
  CHECK_EQ(with({{"tile", "8"}, {"F", "i64"}}), Scalar(std::int64_t{64}));
  CHECK_EQ(with({{"area", "tile + 1"}}), Scalar(5.0F));
  const Diagnostic unknown = error_of([&] { with({{"tlie", "8"}}); });
  CHECK_EQ(unknown.code, ErrorCode::unknown_name);
  CHECK_EQ(unknown.fix, "did you mean `tile`?");
  CHECK_EQ(error_of([&] { with({{"F", "float"}}); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { with({{"tile", "8 }"}}); }).location.line, 3);
}

TEST_CASE("a float constant stays a float when it is overridden with a whole number") {
  const std::string text = in_kernel("let v = quarter", "const scale = 1.5; const quarter = scale / 4");
  CHECK_EQ(*ir::as_constant(last_value(parse(text, {.overrides = {{"scale", "2"}}}))), Scalar(0.5F));
  CHECK(error_of([&] { parse(text, {.overrides = {{"scale", "two"}}}); }).fix.starts_with("give a number"));
}

TEST_CASE("layout does not matter") {
  const std::string plain =
      parse(in_kernel("if c { a[0] = x + 1 } else { m[0, 1] = min(n, 2) }\nreturn")).to_text();
  const std::string loose = in_kernel(
      "\tif c { # naïve\n\n a[\n0\n] =\n x + // more\n\n 1;; }\n\n else { m[0,\n1,] = min(n\n, 2) } return");
  CHECK_EQ(parse(loose).to_text(), plain);
  std::string windows = "\xef\xbb\xbf";
  for (const char c : loose + "\n# end") windows += c == '\n' ? "\r\n" : std::string(1, c);
  CHECK_EQ(parse(windows).to_text(), plain);
}

TEST_CASE("only statement keywords, types, literals and ids are reserved") {
  round_trip(in_kernel(
      "let step = 2; let in = 1; let max = max(in, step); let bitcast = bitcast<u32>(x); var atomic_add = 0\n"
      "for groups in in..step step step { atomic_add = bitcast < u32(x) ? groups : kernel[read] }",
      "param read: u32; buffer kernel: read u32[read]; view of: u32[1] of kernel"));
}

TEST_CASE("strings hold any bytes") {
  ir::Module module = ir::module_of(parse(in_kernel(R"(print "\t\x41é#")")));
  std::string& text = module.kernels[0].body[0].text;
  CHECK_EQ(text, "\tAé#");
  for (int byte = 0; byte < 256; ++byte) text += static_cast<char>(byte);
  const Program again = parse(ir::print(module));
  CHECK_EQ(ir::module_of(again).kernels[0].body[0].text, text);
}

TEST_CASE("a declaration after a kernel is hoisted, and is not hidden by that kernel's names") {
  const Program program = round_trip(R"(program p {
    kernel one workgroup(1) groups(1) { let late = 1; print "", late }
    buffer late: write u32[]
    kernel two workgroup(1) groups(1) { late[] = 2 }
  })");
  CHECK_EQ(program.buffers().at(0).name, "late");
  CHECK(program.to_text().find("print \"\", late_1") != std::string::npos);
}

TEST_CASE("names that a pass left empty or repeated are told apart") {
  ir::Module module = ir::module_of(parse(in_kernel("")));
  ir::Block& body = module.kernels[0].body;
  ir::Expr previous = ir::constant(1U);
  for (const char* name : {"", "t1", "v", "v", "n", "if", "a b"}) {
    const ir::SymbolRef symbol = ir::make_symbol({.name = name});
    body.push_back({.kind = ir::StmtKind::let, .symbol = symbol, .exprs = {previous}});
    previous = ir::ref(symbol);
  }
  ir::validate(module, ir::Origin::pass);
  const Program again = round_trip(ir::print(module));
  const ir::Block& reread = ir::module_of(again).kernels[0].body;
  for (std::size_t i = 1; i < reread.size(); ++i) CHECK_EQ(reread[i].value()->symbol, reread[i - 1].symbol);
}
