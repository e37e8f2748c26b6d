// These hold the PTX against ptxas, and against what the PTX ISA says its instructions mean. The tests of
// every device run it.

#include <array>
#include <set>
#include <sstream>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/registry.h>

#include "backends/backends.h"
#include "ir/core/op.h"
#include "tests/backends/ptxas.h"
#include "tests/support/checks.h"
#include "tests/support/random_program.h"
#include "tests/support/shrink.h"

namespace kiln::test {
namespace {

constexpr std::array all_types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64};

/// Each instruction's name with its modifiers, such as "add.rn.f32".
std::set<std::string> opcodes(const std::string& ptx) {
  std::set<std::string> found;
  std::istringstream lines(ptx);
  for (std::string line, word; std::getline(lines, line);) {
    std::istringstream words(line);
    if (!line.starts_with('\t') || !(words >> word)) continue;
    if (word.starts_with('@')) words >> word;
    found.insert(word);
  }
  return found;
}

/// ptxas may fuse float operations that name no rounding mode.
bool is_exact(const std::string& opcode) {
  if (has(opcode, ".approx") || has(opcode, ".ftz") || has(opcode, ".full")) return false;
  const std::set<std::string_view> rounding = {"add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt"};
  return !rounding.contains(opcode.substr(0, opcode.find('.'))) || !has(opcode, ".f") || has(opcode, ".rn.");
}

/// The PTX for the last of `archs`, once that for each is known to be exact, self-contained and accepted.
std::string checked_ptx(const std::string& text, const std::vector<std::string>& archs = {"sm_80", "sm_90"}) {
  std::string ptx;
  for (const std::string& arch : archs) {
    INFO(arch);
    ptx = to_ptx(parse(text), {.arch = arch});
    CHECK(has(ptx, ".target " + arch));
    CHECK_FALSE(has(ptx, ".func"));
    for (const std::string& opcode : opcodes(ptx)) CHECK_MESSAGE(is_exact(opcode), opcode);
    CHECK_EQ(assemble(ptx, arch), "");
  }
  return ptx;
}

/// A program over the buffers `x` and `y`, of `n` floats.
std::string program_with(const std::string& body, const std::string& workgroup = "64") {
  return fmt::format(
      "program p {{\nparam n: u32\nbuffer x: read f32[n]\nbuffer y: write f32[n]\n"
      "kernel k workgroup({}) groups(ceil_div(n, 64)) {{\nlet i = global_id.x\n{}\n}}\n}}",
      workgroup, body);
}

/// Every operation that `type` has and every cast from it, on a param and on elements of a buffer.
std::string every_operation(DType type) {
  std::string body;
  int slot = 0;
  const auto keep = [&](DType result, const std::string& value) {
    body += fmt::format("out_{}[i, {}] = {}\n", name_of(result), slot++, value);
  };
  for (const ir::OpInfo& op : ir::all_ops()) {
    if (!op.accepts(type) || op.form == ir::Form::special || op.form == ir::Form::id) continue;
    const DType result = op.result(type);
    const char* operands =
        op.op == ir::Op::workgroup_shuffle ? "a, i * 3" : std::array{"a", "a, b", "a, b, c"}.at(op.arity - 1);
    if (op.form == ir::Form::prefix) {
      keep(result, fmt::format("{}a", op.name));
    } else if (op.form == ir::Form::infix) {
      keep(result, fmt::format("a {} b", op.name));
    } else if (op.form == ir::Form::atomic) {
      keep(result,
           fmt::format("{0}(t[i % 4], {1}) + {0}(out_{2}[0, 0], {1})", op.name, operands, name_of(type)));
    } else {
      keep(result, fmt::format("{}({})", op.name, operands));
    }
  }
  std::string buffers;
  for (const DType to : all_types) {
    keep(to, fmt::format("{}(i < 9 ? t[i % 4] : own[i % 3])", name_of(to)));
    buffers += fmt::format("buffer out_{0}: read_write {0}[64, 128]\n", name_of(to));
  }
  return fmt::format(
      "program p {{\nparam c: {0}\nbuffer x: read {0}[65]\n{1}kernel k workgroup(64) groups(1) {{\nshared t: "
      "{0}[4]\n"
      "let i = local_index; let a = x[i]; let b = x[i + 1]\nvar own: {0}[3] = c\nown[i / 32] = b\n"
      "if i < 4 {{ t[i] = a }}\nbarrier\n{2}}}\n}}",
      name_of(type), buffers, body);
}

TEST_CASE("every operation on every type assembles, and is exact") {
  for (const DType type : all_types) {
    INFO(std::string(name_of(type)));
    CHECK_FALSE(has(checked_ptx(every_operation(type)), ".extern"));
  }
}

TEST_CASE("every architecture gets a PTX version that suits it") {
  const std::string text = program_with(
      "y[i] = max(x[i] * x[i + 1] + 1, f32(f16(x[i]))) + f32(min(f64(x[i]) / 3, 2)) + "
      "workgroup_sum(x[i])\natomic_add(y[0], 1)");
  checked_ptx(text, {"sm_75", "sm_86", "sm_87", "sm_89", "sm_100", "sm_103", "sm_110", "sm_120", "sm_121"});
  CHECK(has(to_ptx(parse(text)), ".target sm_80"));
  for (const char* arch : {"sm_50", "haswell", "sm_80,+ptx32"}) {
    CHECK(error_of([&] { to_ptx(parse(text), {.arch = arch}); }).code == ErrorCode::usage);
  }
}

TEST_CASE("a product and a sum are rounded apart, unless they are an fma") {
  const auto apart = opcodes(checked_ptx(program_with("y[i] = sqrt(x[i] * x[0] + 1) / x[1]")));
  for (const char* opcode : {"mul.rn.f32", "add.rn.f32", "sqrt.rn.f32", "div.rn.f32"})
    CHECK(apart.contains(opcode));
  CHECK_FALSE(apart.contains("fma.rn.f32"));
  CHECK(opcodes(checked_ptx(program_with("y[i] = fma(x[i], x[0], 1)"))).contains("fma.rn.f32"));
}

TEST_CASE("logic on a float's bits does not become an instruction whose NaN is unspecified") {
  for (const char* logic : {"^ 0x80000000", "& 0x7fffffff", "| 0x80000000"}) {
    const std::string body = fmt::format("let v = x[i]; y[i] = v + 1; y[0] = f32(bitcast<u32>(v) {})", logic);
    for (const std::string& opcode : opcodes(checked_ptx(program_with(body))))
      CHECK_FALSE_MESSAGE((opcode.starts_with("neg.f") || opcode.starts_with("abs.f")), logic);
  }
}

TEST_CASE("control flow of every kind assembles") {
  checked_ptx(program_with(R"(
    var sum = 0.0
    for j in i64(i)..i64(n) step i64(local_id.z) {
      if x[j] < 0 { continue } else if x[j] > 9 { break }
      while sum < x[j] { sum += 1; if sum == 7 { return } }
      region "r" { assert sum < 100, "small" }
    }
    if n == 3 { while true { y[0] = 1 } }
    y[i + num_groups.y + group_id.z] = sum)",
                           "2, 2, 128"));
  checked_ptx("program empty { kernel k workgroup(1) groups(1) { } }");
}

TEST_CASE("an entry takes buffers, the status word, uniforms and its place in the grid") {
  const Program program = parse(program_with("if i < n { y[i] = x[i] }", "16, 4"));
  CHECK(has(ptx::to_mlir(program, {}), "nvvm.kernel"));
  CHECK(has(ptx::to_llvm(program, {}), "define ptx_kernel void @kiln_p_k("));
  const std::string ptx = to_ptx(program);
  CHECK_EQ(occurrences(ptx, ".param .u64"), 3);
  CHECK_EQ(occurrences(ptx, ".param .u32"), 1 + 6);
  CHECK(has(ptx, ".reqntid 64, 1, 1"));
  CHECK(has(ptx, "ld.global.nc"));
  CHECK_EQ(ptx, to_ptx(program));
}

TEST_CASE("only a check that can fail touches the status word") {
  CHECK_FALSE(has(to_ptx(parse(program_with("if i < n { y[i] = x[i] }"))), "atom."));
  const Program stray = parse(program_with("y[i] = 1"));
  CHECK(has(to_ptx(stray), ".cas.b32"));
  CHECK_FALSE(has(to_ptx(stray, {.unchecked = true}), "atom."));
}

TEST_CASE("memory is read again after a barrier") {
  const std::string ptx =
      to_ptx(parse(program_with("shared t: f32[1]\nif i == 0 { y[0] = 1; t[0] = 1 }\nbarrier\n"
                                "let old = y[0] + t[0]\nbarrier\ny[i + 1] = y[0] + t[0] + old")),
             {.unchecked = true});
  CHECK_EQ(occurrences(ptx, "bar.sync"), 2);
  CHECK_EQ(occurrences(ptx, "ld.global"), 2);
  CHECK_EQ(occurrences(ptx, "ld.shared"), 2);
}

TEST_CASE("shared memory is dynamic past 48 KiB, and refused past the architecture's limit") {
  const auto with_shared = [](int kib) {
    return program_with(fmt::format(
        "shared s: u8[16]\nshared t: f32[{}]\ns[i] = 1; t[i] = x[i]\nbarrier\ny[i] = t[n] + f32(s[n])",
        kib * 256 - 4));
  };
  CHECK_FALSE(has(checked_ptx(with_shared(48)), ".extern"));
  CHECK(has(checked_ptx(with_shared(49)), ".extern .shared"));
  checked_ptx(with_shared(200), {"sm_90"});
  const Diagnostic refusal = error_of([&] { to_ptx(parse(with_shared(200))); });
  CHECK(refusal.code == ErrorCode::unsupported);
  CHECK_EQ(refusal.message, "kernel `k` needs 204800 bytes of shared memory, and sm_80 allows 166912");
}

TEST_CASE("too many arguments are refused") {
  const auto with_buffers = [](int count) {
    std::string buffers;
    std::string body;
    for (int k = 0; k < count; ++k) {
      buffers += fmt::format("buffer b{}: write u32[]\n", k);
      body += fmt::format("b{}[] = 1\n", k);
    }
    return fmt::format("program p {{\n{}kernel k workgroup(1) groups(1) {{\n{}}}\n}}", buffers, body);
  };
  checked_ptx(with_buffers(508), {"sm_80"});
  CHECK(error_of([&] { to_ptx(parse(with_buffers(509))); }).code == ErrorCode::unsupported);
}

TEST_CASE("no name or message of the user's becomes code") {
  const std::string ptx = checked_ptx(R"(program ret {
    param WARP_SZ: u32
    buffer shared_0: write u32[WARP_SZ]
    kernel entry workgroup(1) groups(1) {
      region "*/ } trap; /*" { assert WARP_SZ > 0, "\"; trap; //" }
    }
    kernel entry_param_0 workgroup(1) groups(1) { shared_0[0] = 1 }
    kernel entry__param_0 workgroup(1) groups(1) { shared_0[1] = 1 }
  })");
  CHECK_FALSE(has(ptx, "trap"));
  CHECK_EQ(occurrences(ptx, ".visible .entry "), 3);
}

std::string architecture_in_turn(std::uint64_t turn) {
  return std::array{"sm_75", "sm_80", "sm_90", "sm_120"}[turn % 4];
}

TEST_CASE("ptxas accepts the ops") {
  const Registry registry = Registry::builtin();
  const std::vector<std::string> ids = registry.ids();
  const bool is_full = std::getenv("KILN_FULL_TESTS") != nullptr;
  const std::size_t stride = is_full ? 1 : ids.size() / 16 + 1;
  std::uint64_t turn = 0;
  for (std::size_t i = 0; i < ids.size(); i += stride) {
    const OpDef& op = registry.at(ids[i]);
    INFO(op.id);
    for (const Fixture& fixture : op.fixtures) {
      const OpProgram built(op, to_inputs(fixture.inputs), fixture.attributes, {.target = Target::cuda()});
      checked_ptx(built.program().to_text(), {architecture_in_turn(turn++)});
      if (!is_full) break;
    }
  }
}

TEST_CASE("ptxas accepts random programs") {
  for_each_seed(16, [](std::uint64_t seed) {
    checked_ptx(without_marks(random_program(seed, {}, seed % 4 == 0).marked_text),
                {architecture_in_turn(seed + seed / 4)});
  });
}

}  // namespace
}  // namespace kiln::test
