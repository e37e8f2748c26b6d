#include <cfenv>
#include <cmath>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "ir/eval/arithmetic.h"
#include "reference/routines.h"
#include "tests/support/checks.h"

namespace kiln {
namespace {

std::string text_of(const Tensor& tensor) {
  std::string text;
  for (std::size_t i = 0; i < tensor.size(); ++i) text += (i == 0 ? "" : " ") + tensor.get(i).to_string();
  return text;
}

/// What one workgroup of `size` leaves in `out`, which has an element for each invocation `i`.
std::string run(const std::string& body, int size = 4, const std::string& type = "u32") {
  const Program program =
      parse(fmt::format("program p {{\n buffer out: write {}[{}] = 0\n kernel main workgroup({}) groups(1) "
                        "{{\n let i = local_index\n{}\n}}\n}}",
                        type, size, size, body));
  return text_of(evaluate(program, {})["out"]);
}

TEST_CASE("branches diverge and meet again") {
  CHECK_EQ(
      run("if i == 0 { out[i] = 5 } else if i % 2 == 1 { out[i] = 6 } else { out[i] = 7 }\n out[i] += 10"),
      "15 16 17 16");
  CHECK_EQ(run("if group_id.x > 0 { out[i] = 1 } else if i < 2 { out[i] = 2 } else if true { out[i] = 3 }"),
           "2 2 3 3");
  CHECK_EQ(run("var x = 1\n let old = x\n if i % 2 == 0 { x = 9 }\n out[i] = 10 * old + x"), "19 11 19 11");
  CHECK_EQ(run("if i > 0 { if i == 2 { return }\n out[i] = 1 }\n out[i] += 2"), "2 3 0 3");
}

TEST_CASE("break, continue and return leave only what they should") {
  CHECK_EQ(run("for j in 0..9 { if j == i { break }\n out[i] += 1 }\n out[i] += 10"), "10 11 12 13");
  CHECK_EQ(run("for j in 0..4 { if j < i { continue }\n out[i] += 1 }"), "4 3 2 1");
  CHECK_EQ(run("for j in 0..3 { for k in 0..3 { if k > j { break }\n if j + k == i + 1 { return }\n out[i] "
               "+= 1 } }"),
           "1 2 4 5");
  CHECK_EQ(run("var n = i + 5\n while n != 1 { out[i] += 1\n if n % 2 == 0 { n /= 2; continue }\n n = 3 * n "
               "+ 1 }"),
           "5 8 16 3");
  CHECK_EQ(run("for j in 0..3 { if j == 1 { continue }\n out[i] += j + 1 }", 1), "4");
}

TEST_CASE("a loop's range is evaluated once, and its counter never wraps") {
  CHECK_EQ(run("var n = 3\n for j in i..n { n += 1; out[i] += 1 }"), "3 2 1 0");
  CHECK_EQ(run("for j in 0xfffffff0..0xffffffff step 5 * i + 4 { out[i] += 1 }"), "4 2 2 1");
  CHECK_EQ(run("for j in i32(-2147483648)..2147483647 step 2147483647 { out[i] += 1 }", 1), "3");
  CHECK_EQ(run("for j in 0..3 * i step 2 { out[i] += j }"), "0 2 6 20");
}

TEST_CASE("lazy operators evaluate only what they need") {
  const std::string table = "var a: u32[2] = 7\n";
  CHECK_EQ(run(table + "out[i] = i < 2 ? a[i] : i == 2 ? 1 : a[i - 3] + 1"), "7 7 1 8");
  CHECK_EQ(run(table + "out[i] = u32(i < 2 && a[i] == 7)"), "1 1 0 0");
  CHECK_EQ(run(table + "out[i] = u32(i >= 2 || a[i] != 7)"), "0 0 1 1");
  CHECK_EQ(run(table + "out[i] = group_id.x == 0 ? 3 : a[9]"), "3 3 3 3");
}

TEST_CASE("each invocation has its own private array, filled whenever it is declared") {
  CHECK_EQ(run("for j in 0..2 { var a: u32[2, 3] = i\n a[j, i % 3] += 10\n out[i] += a[0, 0] + a[1, 1] }"),
           "10 14 8 22");
}

TEST_CASE("atomics run ahead of the rest of their statement") {
  CHECK_EQ(
      run("out[0] = 5\n out[0] = out[0] * 100 + atomic_add(out[0], 1) * 10 + atomic_exchange(out[0], 2)", 1),
      "256");
  CHECK_EQ(run("atomic_add(out[0], i); atomic_max(out[1], i); atomic_or(out[2], 1 << i); atomic_xor(out[3], "
               "i + 1)"),
           "6 3 15 4");
  CHECK_EQ(run("atomic_min(out[0], -i32(i)); atomic_compare_exchange(out[1], i32(i) - 2, 7)", 4, "i32"),
           "-3 7 0 0");
}

TEST_CASE("workgroup operations combine in the specified order") {
  CHECK_EQ(run("out[i] = workgroup_sum(i + 1)", 5), "15 15 15 15 15");
  CHECK_EQ(run("out[i] = workgroup_max(i, 2) * 10 + workgroup_min(i, 2)"), "10 10 32 32");
  CHECK_EQ(run("out[i] = workgroup_scan(i + 1)", 5), "1 3 6 10 15");
  CHECK_EQ(run("out[i] = workgroup_scan(1, 2)"), "1 2 1 2");
  CHECK_EQ(run("out[i] = workgroup_shuffle(10 * i, i + 1)", 3), "10 20 0");
  CHECK_EQ(run("out[i] = workgroup_shuffle(10 * i, i + 1, 2)"), "10 0 30 20");
  // The tree adds 0 to 2 and 1 to 3, so the large terms cancel first.
  CHECK_EQ(run("out[i] = workgroup_sum(i == 0 ? 1e30 : i == 2 ? -1e30 : 1.0)", 4, "f32"), "2.0 2.0 2.0 2.0");
}

TEST_CASE("math functions stay close to the C library's, whichever path each invocation takes") {
  const Program program = parse(R"(program p {
    buffer x: read f32[4]
    buffer y: write f32[4]
    kernel main workgroup(4) groups(1) { y[local_index] = sin(x[local_index]) + exp(-x[0]) }
  })");
  const std::vector<float> x = {0.5F, 1e30F, -3, 1e9F};
  const std::vector<float> y = evaluate(program, {{"x", Tensor::of(x)}})["y"].to_vector<float>();
  for (std::size_t i = 0; i < 4; ++i) CHECK(std::abs(y[i] - std::sin(double{x[i]}) - std::exp(-0.5)) < 1e-6);
}

TEST_CASE("the caller's rounding mode is neither used nor lost") {
  std::fesetround(FE_UPWARD);
  const std::string sum = run("out[i] = u32(f32(i + 16777216) + 1)", 1);
  CHECK_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  CHECK_EQ(sum, "16777216");
}

TEST_CASE("ids count along three axes") {
  const Program program = parse(R"(program p {
    buffer out: write u32[2, 4, 6]
    kernel main workgroup(3, 2, 1) groups(2, 2, 2) {
      out[global_id.z, global_id.y, global_id.x] = local_index + 10 * (group_id.x + num_groups.x * group_id.y) +
          100 * group_id.z * group_size.x
    }
  })");
  const Tensor out = evaluate(program, {})["out"];
  CHECK_EQ(out.shape(), Shape{2, 4, 6});
  for (std::uint32_t i = 0; i < 48; ++i) {
    const std::uint32_t x = i % 6;
    const std::uint32_t y = i / 6 % 4;
    CHECK_EQ(out.get(i).bits(), x % 3 + y % 2 * 3 + 10 * (x / 3 + y / 2 * 2) + i / 24 * 300);
  }
}

TEST_CASE("views stride over a buffer and reinterpret its bytes") {
  const Program program = parse(R"(program p {
    buffer words: read u32[2]
    view bytes: u8[2, 2] of words strides(1, 4) offset(1)
    view flags: bool[8] of words
    buffer out: write u32[2, 2]
    buffer same: write bool[]
    kernel main workgroup(2, 2) groups(1) {
      out[local_id.y, local_id.x] = u32(bytes[local_id.y, local_id.x])
      if local_index == 0 { same[] = flags[1] == flags[2] && !flags[0] }
    }
  })");
  const TensorMap results = evaluate(program, {{"words", Tensor::of({0x0403'0200U, 0x0807'0605U})}});
  CHECK_EQ(text_of(results["out"]), "2 6 3 7");
  CHECK_EQ(text_of(results["same"]), "true");
}

TEST_CASE("kernels run in order, arguments are left alone, and scratch can be kept") {
  const Program program = parse(R"(program p {
    param n: u32
    buffer y: read_write f32[n]
    buffer half: scratch f16[n]
    kernel halve workgroup(1) groups(n) { half[group_id.x] = f16(y[group_id.x] / 2) }
    kernel nothing workgroup(1) groups(n - n) { assert false, "never runs" }
    kernel reverse workgroup(1) groups(n) { y[group_id.x] += f32(half[n - 1 - group_id.x]) }
  })");
  const Tensor y = Tensor::of({1.0F, 2.0F, 4.0F});
  const TensorMap results = evaluate(program, {{"y", y}}, {.keep = {"half"}});
  CHECK_EQ(text_of(results["y"]), "3.0 3.0 4.5");
  CHECK_EQ(text_of(results["half"]), "0.5 1.0 2.0");
  CHECK_EQ(text_of(y), "1.0 2.0 4.0");
  CHECK_EQ(evaluate(program, {{"y", y}}).size(), 1);
  const Diagnostic misspelt = test::error_of([&] { evaluate(program, {{"y", y}}, {.keep = {"hlaf"}}); });
  CHECK_EQ(misspelt.code, ErrorCode::unknown_name);
  CHECK(misspelt.fix.find("half") != std::string::npos);
}

TEST_CASE("results do not depend on the number of threads, even where atomics show their order") {
  const Program program = parse(R"(program p {
    buffer x: read f32[6400]
    buffer sum: write f32[] = 0
    buffer count: write u32[2] = 0
    buffer ticket: write u32[6400]
    kernel tally workgroup(64) groups(100) { atomic_add(count[0], 1) }
    kernel add workgroup(64) groups(100) { atomic_add(sum[], x[global_id.x]) }
    kernel queue workgroup(64) groups(100) { ticket[global_id.x] = atomic_add(count[1], 1) }
  })");
  const Arguments arguments = {{"x", test::random_tensor(f32, {6400}, 1)}};
  const TensorMap serial = evaluate(program, arguments, {.threads = 1});
  CHECK_EQ(text_of(serial["count"]), "6400 6400");
  CHECK_EQ(test::difference(evaluate(program, arguments, {.threads = 7}), serial), "");
}

TEST_CASE("print gives a line for each invocation, once, even if a fault follows") {
  const Program program = parse(R"(program p {
    buffer out: write u32[]
    kernel main workgroup(2) groups(2) { if local_index == 1 { print "at", global_id.x, 0.5 } }
    kernel racy workgroup(2) groups(8) { out[] = 1 }
  })");
  std::string printed;
  const auto collect = [&](std::string_view line) { printed.append(line).append("\n"); };
  test::error_of([&] { evaluate(program, {}, {.threads = 3, .print = collect}); });
  CHECK_EQ(printed, "[main (1, 0, 0)] at 1 0.5\n[main (3, 0, 0)] at 3 0.5\n");
}

TEST_CASE("progress is told on the caller's thread, and what it throws stops every thread") {
  const Program program = parse(R"(program p {
    param quick: u32
    kernel first workgroup(1) groups(1) { }
    kernel spin workgroup(4) groups(3, 2) { while group_id.x + 3 * group_id.y >= quick { } }
  })");
  struct Stop {};
  // With 5, the caller's thread may well be done, and only waiting.
  for (const auto& [threads, quick] : {std::pair(1, 2U), {0, 2U}, {4, 2U}, {6, 5U}}) {
    EvaluateOptions options = {.threads = threads, .max_steps = ~std::uint64_t{0}};
    options.progress = [&, goal = quick, caller = std::this_thread::get_id()](const EvaluateProgress& now) {
      CHECK((std::this_thread::get_id() == caller));
      if (now.kernel == 0 || now.groups_done < goal) return;
      CHECK_EQ(fmt::format("{} {}/{} {}/{} {}", now.kernel_name, now.kernel, now.kernels, now.groups_done,
                           now.groups, now.diagnosing),
               fmt::format("spin 1/2 {}/6 false", goal));
      throw Stop{};
    };
    CHECK_THROWS_AS(evaluate(program, {{"quick", quick}}, options), Stop);
  }
}

/// Edge cases, then random bits.
std::vector<Scalar> samples_of(DType type, std::size_t count) {
  std::vector<Scalar> samples;
  for (const double value :
       {0.0, 1.0, 0.5, 2.5, 3.0, 33.0, 1e-40, 65520.0, 0x1p31, 0x1p32 - 2, 0x1p32, 0x1p63, HUGE_VAL}) {
    for (const double sign : {1, -1}) samples.push_back(Scalar(sign * value).cast(type));
  }
  samples.push_back(Scalar(NAN).cast(type));
  const Tensor bits = test::random_tensor(u64, {static_cast<std::int64_t>(count)}, 1);
  while (samples.size() < count) samples.push_back(Scalar::from_bits(type, bits.get(samples.size()).bits()));
  return samples;
}

/// Holds both routines against `ir::compute`, on each pair of samples. The first operand is uniform.
void check_routines(ir::Op op, DType result, const std::vector<DType>& types, reference::Routines routines) {
  constexpr std::uint32_t lanes = 32;
  constexpr std::uint32_t bytes = 8 * lanes;
  reference::Instruction instruction{.out = {3 * bytes, result, static_cast<std::uint8_t>(size_of(result))},
                                     .function = ir::lane_function(op, result, types.back())};
  std::vector<std::byte> registers(std::size_t{4} * bytes);
  std::vector<std::vector<Scalar>> inputs;
  for (std::uint32_t i = 0; i < types.size(); ++i) {
    const bool is_uniform = i == 0 && types.size() > 1;
    instruction.in.at(i) = {i * bytes, types[i],
                            static_cast<std::uint8_t>(is_uniform ? 0 : size_of(types[i]))};
    inputs.push_back(samples_of(types[i], lanes));
  }
  if (types.size() == 3) std::ranges::reverse(inputs[2]);
  const std::vector<Scalar> firsts = inputs[0];
  for (std::size_t turn = 0; turn < (types.size() > 1 ? lanes : 1); ++turn) {
    if (types.size() > 1) inputs[0].assign(lanes, firsts[turn]);
    std::vector<Scalar> expected;
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      std::vector<Scalar> operands;
      for (std::size_t i = 0; i < types.size(); ++i) {
        const std::uint64_t bits = operands.emplace_back(inputs[i][lane]).bits();
        std::memcpy(&registers[i * bytes + lane * size_of(types[i])], &bits, size_of(types[i]));
      }
      expected.push_back(ir::compute(op, result, operands));
    }
    const auto check = [&](reference::Routine routine, std::size_t count, std::size_t stride) {
      routine(&registers[instruction.out.at], instruction, registers.data(), {0, lanes});
      for (std::size_t lane = 0; lane < count; ++lane) {
        std::uint64_t bits = 0;
        std::memcpy(&bits, &registers[instruction.out.at + lane * size_of(result)], size_of(result));
        const Scalar want = expected[lane * stride];
        if (bits == want.bits()) continue;
        INFO(std::string(ir::info(op).name), " of ", inputs[0][lane].to_string(), ", ",
             inputs.back()[lane].to_string());
        CHECK_EQ(Scalar::from_bits(result, bits).to_string(), want.to_string());  // Only a NaN may differ.
      }
    };
    check(routines.varying, lanes, 1);
    check(routines.uniform, reference::block_lanes, 0);
  }
}

TEST_CASE("arithmetic on blocks gives the bits of arithmetic on scalars, with and without SIMD") {
  const std::array types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64};
  const auto check = [](ir::Op op, DType result, const std::vector<DType>& operands) {
    check_routines(op, result, operands, reference::routines_for(op, result, operands.back()));
    check_routines(op, result, operands, reference::portable_routines());
  };
  for (const DType type : types) {
    check(ir::Op::select, type, {boolean, type, type});
    for (const DType from : types) check(ir::Op::cast, type, {from});
    for (const ir::OpInfo& op : ir::all_ops()) {
      const bool is_exact =
          op.form == ir::Form::prefix || op.form == ir::Form::infix || op.form == ir::Form::function;
      if (!is_exact || !op.accepts(type)) continue;
      check(op.op, op.result(type), std::vector(static_cast<std::size_t>(op.arity), type));
    }
  }
}

TEST_CASE("long programs need neither a deep stack nor a register for each value") {
  constexpr int length = 20'000;
  std::string sum = "out[i] = i";
  std::string lets = "let x0 = i\n";
  std::string choices = "out[i] = ";
  std::string arms;
  for (int k = 0; k < length; ++k) {
    sum += " + 1";
    lets += fmt::format("let x{} = x{} + 1\n", k + 1, k);
    if (k >= 5000) continue;
    choices += fmt::format("i + 4000 == {} ? out[i] + {} : ", k, k);
    arms += fmt::format("if i + 4000 == {} {{ out[i] = {} }} else ", k, k);
  }
  CHECK(run(sum, 1024).starts_with("20000 20001 "));
  CHECK(run(lets + fmt::format("out[i] = x{}", length), 1024).ends_with(" 21023"));
  CHECK(run(choices + "9", 1001).ends_with(" 4998 4999 9"));
  CHECK(run(arms + "{ out[i] = 9 }", 1001).ends_with(" 4998 4999 9"));
}

}  // namespace
}  // namespace kiln
