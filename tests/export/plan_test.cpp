// The header and the manifest work out what kiln's own devices do, and refuse what they refuse.

#include <cstring>
#include <filesystem>
#include <limits>
#include <random>

#include <fmt/core.h>
#include <kiln/export.h>

#include "backends/backends.h"
#include "ir/eval/arithmetic.h"
#include "ir/launch/buffer_memory.h"
#include "ir/launch/schedule.h"
#include "ir/launch/sizes.h"
#include "tests/export/exported.h"

namespace kiln::test {
namespace {

using Row = std::vector<Scalar>;

// All three ways give a line as plan_client.c prints it.

std::string by_kiln(const Program& program, const ir::Plan& plan, const Row& row) {
  const ir::Module& module = ir::module_of(program);
  std::unordered_map<const ir::Symbol*, Scalar> params;
  for (const ParamInfo& param : program.params())
    params.emplace(module.find(param.name)->symbol.get(), row[params.size()]);
  ir::Schedule schedule;
  try {
    const ir::SymbolicSchedule symbolic(module, plan);
    schedule = symbolic.evaluate(symbolic.sizing.evaluate(params));
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    diagnostic.location.file = std::filesystem::path(diagnostic.location.file).filename();
    const std::string report = Error(diagnostic).what();
    return report.substr(0, report.find(']') + 1);
  }
  std::string line = fmt::format("{}:", schedule.scratch_bytes);
  for (std::size_t i = 0; i < plan.buffers.size(); ++i)
    line += fmt::format(" {}@{}", schedule.buffer_bytes[i], schedule.scratch_offsets[i]);
  for (const ir::Step& step : schedule.steps) {
    if (step.kind == ir::Step::Kind::fill) {
      line += fmt::format("; fill {} {} {:x}", step.index, schedule.buffer_bytes[step.index],
                          ir::repeated_bits(step.fill));
      continue;
    }
    line += fmt::format("; run {} {} {} {} on", step.index, step.groups[0], step.groups[1], step.groups[2]);
    for (const std::uint32_t buffer : step.buffers) line += fmt::format(" {}", buffer);
    line += " with";
    for (std::size_t at = 0; at < step.uniforms.size(); at += 4) {
      std::uint32_t word = 0;
      std::memcpy(&word, &step.uniforms[at], 4);
      line += fmt::format(" {:x}", word);
    }
  }
  return line;
}

/// A reader of NAME.json, as docs/shipping.md describes it.
class Manifest {
 public:
  explicit Manifest(const std::string& text) : json_(Json::parse(text)) {
    for (const Json& each : json_.at("values")) {
      Value& value =
          values_.emplace_back(Value{ir::Op::ref, *dtype_named(each.at("type").get<std::string>())});
      if (each.at("op") == "param") {
        while (json_.at("params").at(value.bits).at("name") != each.at("name")) ++value.bits;
      } else if (each.at("op") == "constant") {
        value.op = ir::Op::constant;
        value.bits = bits_of(each.at("bits"));
      } else {
        value.args = each.at("args").get<std::vector<std::size_t>>();
        const auto is_it = [&](const ir::OpInfo& row) {
          return row.name == each.at("op").get<std::string>() && std::cmp_equal(row.arity, value.args.size());
        };
        value.op = std::ranges::find_if(ir::all_ops(), is_it)->op;
      }
    }
  }

  std::string plan(const Row& row) const {
    std::vector<Scalar> results;
    for (const Value& value : values_) {
      std::vector<Scalar> operands;
      operands.reserve(value.args.size());
      for (const std::size_t arg : value.args) operands.push_back(results.at(arg));
      results.push_back(value.op == ir::Op::ref        ? row[value.bits]
                        : value.op == ir::Op::constant ? Scalar::from_bits(value.type, value.bits)
                                                       : compute(value.op, value.type, operands));
    }
    const auto of = [&](const Json& index) { return results.at(index.get<std::size_t>()).bits(); };
    for (const Json& check : json_.at("checks")) {
      if (of(check.at("fails")) == 0) continue;
      const std::string report =
          json_.at("messages").at(check.at("code").get<std::size_t>() - 1).at("report");
      return report.substr(0, report.find(']') + 1);
    }
    std::string line = fmt::format("{}:", of(json_.at("scratch_bytes")));
    for (const Json& buffer : json_.at("buffers"))
      line += fmt::format(" {}@{}", of(buffer.at("bytes")), of(buffer.at("offset")));
    for (const Json& step : json_.at("steps")) {
      if (of(step.at("count")) == 0) continue;
      if (step.at("kind") == "fill") {
        line += fmt::format("; fill {} {} {:x}", step.at("buffer").dump(),
                            of(step.at("count")) * step.at("pattern_bytes").get<unsigned>(),
                            bits_of(step.at("pattern")));
        continue;
      }
      line += "; run " + step.at("kernel").dump();
      for (const Json& count : step.at("groups")) line += fmt::format(" {}", of(count));
      line += " on";
      for (const Json& buffer : step.at("buffers")) line += " " + buffer.dump();
      line += " with";
      for (std::size_t i = 8; i < step.at("constants").size(); ++i)
        line += fmt::format(" {:x}", of(step.at("constants").at(i)));
    }
    return line;
  }

 private:
  struct Value {
    ir::Op op;
    DType type;
    std::uint64_t bits = 0;  ///< Or which param.
    std::vector<std::size_t> args = {};
  };

  static std::uint64_t bits_of(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

  Json json_;
  std::vector<Value> values_;
};

/// Returns how many rows are refused.
std::size_t check_plans(const Program& program, const std::vector<Row>& rows) {
  const Shell shell;
  export_program(program, "cuda", shell.path(), {"program"});
  std::string params;
  for (const Row& row : rows) params += params_struct(row);
  shell.write("params.bin", params);
  // Neither undefined behaviour nor a fused product may be in the header.
  std::istringstream printed(
      shell.output(strict_c +
                   " -O2 -march=native -ffp-contract=fast -fsanitize=undefined,float-cast-overflow"
                   " -fsanitize-undefined-trap-on-error -I. '" +
                   source_path("tests/export/plan_client.c") + "' -lm -o client && ./client"));
  const ir::Plan plan = ptx::to_export(ir::module_of(program), {}).plan;
  const Manifest manifest(contents_of(shell.path("program.json")));
  std::size_t refused = 0;
  for (const Row& row : rows) {
    std::string shown;
    for (const Scalar& value : row) shown += " " + value.to_string();
    INFO("params", shown, " of\n", program.to_text());
    const std::string expected = by_kiln(program, plan, row);
    std::string line;
    std::getline(printed, line);
    REQUIRE_EQ(line, expected);
    REQUIRE_EQ(manifest.plan(row), expected);
    refused += has(expected, "error") ? 1 : 0;
  }
  return refused;
}

/// Small numbers, and those near the edges of each type.
Scalar awkward(DType type, std::mt19937_64& random) {
  constexpr std::array powers = {0, 1, 2, 3, 5, 6, 7, 8, 15, 16, 31, 32, 63, 64};
  if (is_float(type) && random() % 3 == 0) return Scalar::from_bits(type, random());
  const int power = powers.at(random() % powers.size());
  const double sign = random() % 4 == 0 ? -1 : 1;
  if (is_float(type)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr std::array nudges = {0.0, 0.5,      -0.5,     -1.0,
                                   0.3, -0.99999, infinity, std::numeric_limits<double>::quiet_NaN()};
    return Scalar(sign * (std::ldexp(1.0, power) + nudges.at(random() % nudges.size()))).cast(type);
  }
  const std::uint64_t bits = (power == 64 ? 0 : std::uint64_t{1} << power) + random() % 3 - 1;
  return Scalar::from_bits(type, sign < 0 ? 0 - bits : bits);
}

/// Each of `expressions`, over params `a`, `b` and `c` of `type`, is a kernel's uniform. One that gives an
/// integer is a size too when the param `which` chooses it, and then may not overflow.
void check_expressions(DType type, const std::vector<std::pair<DType, std::string>>& expressions) {
  std::string text = fmt::format("program p {{\nparam which: u32\nparam a: {0}\nparam b: {0}\nparam c: {0}\n",
                                 name_of(type));
  std::string body;
  for (std::size_t i = 0; i < expressions.size(); ++i) {
    const auto& [result, expression] = expressions[i];
    // A NaN's bits are not promised.
    text += fmt::format(is_float(result)
                            ? fmt::runtime("let n{0} = {1}\nlet e{0} = isnan(f64(n{0})) ? {2}(7) : n{0}\n")
                            : fmt::runtime("let e{0} = {1}\n"),
                        i, expression, name_of(result));
    text += fmt::format("buffer out{}: write {}[]\n", i, name_of(result));
    if (is_integer(result))
      text += fmt::format("buffer size{0}: scratch u8[which == {0} ? {1}(e{0}) & 7 : 0]\n", i,
                          is_signed(result) ? "i64" : "u64");
    body += fmt::format("out{0}[] = e{0}\n", i);
  }
  std::mt19937_64 random(static_cast<unsigned>(type));
  std::vector<Row> rows(is_full_run() ? 5000 : 500);
  for (Row& row : rows) {
    row = {static_cast<std::uint32_t>(random() % expressions.size()), awkward(type, random),
           awkward(type, random), awkward(type, random)};
  }
  const std::size_t refused =
      check_plans(parse(text + "kernel k workgroup(1) groups(1) {\n" + body + "}\n}"), rows);
  CHECK_LT(refused, rows.size() / 2);
  CHECK_EQ(refused > 0, type != boolean);
}

TEST_CASE("every operation on params has its value, and overflows where it does on a device") {
  const std::vector<std::string> on_integers = {"a + b",
                                                "a - b",
                                                "a * b",
                                                "a / b",
                                                "a % b",
                                                "-a",
                                                "~a",
                                                "a << b",
                                                "a >> b",
                                                "a & b | c ^ a",
                                                "abs(a)",
                                                "ceil_div(a, b)",
                                                "popcount(a)",
                                                "clz(a)",
                                                "mul_hi(a, b)",
                                                "min(a, b)",
                                                "clamp(a, b, c)",
                                                "a < b ? a * c : b + c",
                                                "a < b && a * c > 0 ? a : b",
                                                "a >= b || a + c != 0 ? a : b",
                                                "a * 3 - 1"};
  const std::vector<std::string> on_floats = {
      "a * b + c",        "a / b - c", "fma(a, b, c)", "-a",       "abs(a)",    "sqrt(a)",
      "floor(a)",         "ceil(a)",   "trunc(a)",     "round(a)", "min(a, b)", "max(a, b)",
      "a <= b ? 0.1 : c", "exp(a)",    "sin(a)",       "rsqrt(a)", "pow(a, b)"};
  for (const DType type : {u32, i32, u64, i64, f32, f64, f16, bf16, i8, boolean}) {
    CAPTURE(name_of(type));
    std::vector<std::pair<DType, std::string>> expressions;
    if (type == boolean) expressions.emplace_back(boolean, "!a & b | (a ^ c) == b");
    if (type != boolean && is_arithmetic(type)) {
      for (const std::string& each : is_float(type) ? on_floats : on_integers)
        expressions.emplace_back(type, each);
    }
    for (const DType to : {boolean, i8, u16, i32, u32, i64, u64, f16, bf16, f32, f64}) {
      expressions.emplace_back(to, fmt::format("{}(a)", name_of(to)));
      if (size_of(to) == size_of(type) && to != boolean && type != boolean)
        expressions.emplace_back(to, fmt::format("bitcast<{}>(a)", name_of(to)));
    }
    check_expressions(type, expressions);
  }
}

std::vector<Row> rows_for(const Program& program, std::size_t count, unsigned small_in_eight) {
  std::mt19937_64 random(count);
  std::vector<Row> rows(count);
  for (Row& row : rows) {
    for (const ParamInfo& param : program.params())
      row.push_back(random() % 8 < small_in_eight ? Scalar(random() % 6).cast(param.type)
                                                  : awkward(param.type, random));
  }
  return rows;
}

TEST_CASE("requirements, buffers, views and grids are checked, and scratch memory is laid out") {
  const Program views = parse(R"(program views {
    param n: i64; param rows: u64; param columns: i32; param pitch: i32; param stride: i32; param start: u32
    param z: u32
    require n != 3, "not three"
    buffer x: read f32[n, 9]
    view window: f32[rows, columns] of x strides(pitch - 2, stride) offset(start)
    view bytes: u8[rows, z] of x offset(start)
    buffer sums: write f32[columns, z, 2] = 0
    kernel k workgroup(2, 3) groups(columns, rows, z) { sums[0, 0, 0] = window[0, 0] + f32(bytes[0, 0]) }
  })");
  for (const Program& program : {views, lookup_program()}) {
    const std::vector<Row> rows = rows_for(program, 3000, 6);
    const std::size_t refused = check_plans(program, rows);
    CHECK_GT(refused, rows.size() / 10);
    CHECK_LT(refused, rows.size() * 9 / 10);
  }
}

}  // namespace
}  // namespace kiln::test
