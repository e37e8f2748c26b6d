#include <numeric>
#include <random>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/builder.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"

namespace kiln {
namespace {

/// `body` starts on line 6.
Program program_of(const std::string& body, int groups = 1, int size = 4) {
  return parse(fmt::format(R"(program p {{
    buffer out: write u32[4, 4] = 0; view flat: u32[16] of out
    buffer fresh: scratch u32[16]
    kernel main workgroup({}) groups({}) {{
      shared tile: u32[4]; let i = local_index; let g = group_id.x
{}
    }}
  }})",
                           size, groups, body));
}

Diagnostic fault_of(const std::string& body, int groups = 1, const EvaluateOptions& options = {}) {
  return test::error_of([&] { evaluate(program_of(body, groups), {}, options); });
}

/// The fault's name, or "none".
std::string verdict(const std::string& body, int groups = 1, const EvaluateOptions& options = {}) {
  const Program program = program_of(body, groups);
  try {
    evaluate(program, {}, options);
  } catch (const Error& error) {
    return std::string(name_of(error.code()));
  }
  return "none";
}

TEST_CASE("an index is checked against its own dimension") {
  const Diagnostic fault =
      fault_of("region \"outer\" { region \"inner\" {\n out[0, i + 2 * g] = 1\n } }\n", 2);
  CHECK_EQ(fault.code, ErrorCode::out_of_bounds);
  CHECK_EQ(fault.message, "invocation 2 writes out[0, 4], but out has shape [4, 4]");
  CHECK_EQ(fault.context,
           "in kernel main, workgroup (1, 0, 0), invocation 2, global_id (6, 0, 0), region \"outer/inner\"");
  CHECK_EQ(fault.location.line, 7);
  CHECK_EQ(fault_of("let x = flat[i32(i) - 1]").message,
           "invocation 0 reads flat[-1] (in buffer out), but flat has shape [16]");
  CHECK_EQ(verdict("let x = flat[u64(1) << 32]"), "out-of-bounds");
  CHECK_EQ(verdict("var a: u32[3] = 0\n a[i] = 1"), "out-of-bounds");
  CHECK_EQ(verdict("atomic_add(tile[4], 1)"), "out-of-bounds");
}

TEST_CASE("indices that step evenly are in bounds only if all of them are") {
  CHECK_EQ(verdict("let x = flat[15 - 5 * i]"), "none");
  CHECK_EQ(verdict("let x = flat[14 - 5 * i]"), "out-of-bounds");
  CHECK_EQ(verdict("let x = flat[i == 2 ? 99 : i]"), "out-of-bounds");
  CHECK_EQ(verdict("if i != 2 { let x = flat[i == 2 ? 99 : i] }"), "none");
  CHECK_EQ(verdict("if i < 3 { let x = flat[i << 31] }"), "out-of-bounds");  // It wraps back to 0.
  const Program broad = parse(R"(program p {
    buffer x: scratch u32[] = 0; view same: u32[0xffffffff] of x strides(0)
    kernel main workgroup(4) groups(1) { let y = same[i32(local_index) - 9] }
  })");
  CHECK_EQ(test::error_of([&] { evaluate(broad, {}); }).code, ErrorCode::out_of_bounds);
}

TEST_CASE("whole blocks of invocations that read along a row are held to the row") {
  const auto last_read = [](const std::string& body) {
    const Program program = parse(fmt::format(R"(program p {{
      buffer x: read u16[120]; view rows: u16[3, 36] of x offset(5)
      buffer out: write u16[32] = 0
      kernel main workgroup(32) groups(1) {{ let i = local_index; {} }}
    }})",
                                              body));
    std::vector<std::uint16_t> numbers(120);
    std::iota(numbers.begin(), numbers.end(), 0);
    try {
      return evaluate(program, {{"x", Tensor::of(numbers)}})["out"].get(31).to_string();
    } catch (const Error& error) {
      return error.diagnostic().message.substr(0, error.diagnostic().message.find(" ("));
    }
  };
  CHECK_EQ(last_read("out[i] = rows[1, i + 4]"), "76");
  CHECK_EQ(last_read("if i > 20 { out[i] = rows[2, i] }"), "108");
  CHECK_EQ(last_read("out[i] = rows[0, i == 31 ? 3 : i]"), "8");
  CHECK_EQ(last_read("out[i] = rows[1, i + 5]"), "invocation 31 reads rows[1, 36]");
  CHECK_EQ(last_read("out[i] = rows[3, i]"), "invocation 0 reads rows[3, 0]");
  CHECK_EQ(last_read("out[i] = rows[1, i32(i) - 1]"), "invocation 0 reads rows[1, -1]");
  CHECK_EQ(last_read("if i > 0 { out[i] = rows[1, i - 1] }"), "71");
  CHECK_EQ(last_read("out[i] = rows[1, 36]"), "invocation 0 reads rows[1, 36]");
}

TEST_CASE("a buffer that earlier kernels wrote in part is still checked") {
  const auto read = [](int written, int at) {
    const Program program = parse(fmt::format(R"(program p {{
      buffer s: scratch u32[8]
      kernel high workgroup(4) groups(1) {{ s[4 + local_index] = 1 }}
      kernel low workgroup({}) groups(1) {{ s[local_index] = s[7] }}
      kernel use workgroup(2) groups(1) {{ let x = s[{} + local_index] }}
    }})",
                                              written, at));
    evaluate(program, {});
  };
  CHECK_NOTHROW(read(4, 2));
  CHECK_NOTHROW(read(3, 4));
  CHECK_EQ(test::error_of([&] { read(3, 2); }).message,
           "invocation 1 reads s[3], which has not been written");
}

TEST_CASE("a built program's fault points at the C++ lines") {
  Builder b("p");
  const auto out = b.write("out", u32, {4});
  const std::uint32_t line = __LINE__;
  b.kernel("main", {.workgroup = {4}, .groups = {1}}, [&](Kernel& k) {
    out(k.local_index) = 1;
    out(3 - k.local_index) = 2;
  });
  const Diagnostic fault = test::error_of([&] { evaluate(b.finish(), {}); });
  CHECK_EQ(fault.code, ErrorCode::data_race);
  CHECK(fault.location.file.ends_with("faults_test.cpp"));
  CHECK_EQ(fault.location.line, line + 3);
  CHECK_EQ(fault.notes.at(0).location.line, line + 2);
}

TEST_CASE("assertions and steps") {
  const Diagnostic fault = fault_of("assert i != 2, \"not {two}\"");
  CHECK_EQ(fault.code, ErrorCode::assertion);
  CHECK_EQ(fault.message, "not {two}");
  CHECK(fault.context.find("invocation 2") != std::string::npos);
  CHECK_EQ(verdict("if i != 2 { assert i != 2, \"masked off\" }"), "none");
  CHECK_EQ(verdict("for j in 0..4 step i { }"), "assertion");
  CHECK_EQ(verdict("for j in i32(4)..0 step -i32(i) - 1 { }"), "assertion");
}

TEST_CASE("reading what has not been written") {
  CHECK_EQ(fault_of("if i < 3 { tile[i] = 1 }\n barrier\n flat[i] = tile[i]").message,
           "invocation 3 reads tile[3], which has not been written");
  CHECK_EQ(verdict("flat[i] = fresh[i]"), "uninitialized-read");
  CHECK_EQ(verdict("fresh[i] += 1"), "uninitialized-read");
  CHECK_EQ(verdict("atomic_add(fresh[0], 1)", 2), "uninitialized-read");
  CHECK_EQ(verdict("atomic_exchange(fresh[0], 1)", 2), "none");
  CHECK_EQ(verdict("if g == 0 { tile[i] = 1 }\n out[g, i] = tile[i]", 2, {.threads = 1}),
           "uninitialized-read");
}

TEST_CASE("an output with a gap") {
  const Program program = parse(R"(program p {
    buffer out: write f32[3, 4]
    kernel main workgroup(3, 3) groups(1) { out[local_id.y, local_id.x] = 1 }
  })");
  const Diagnostic fault = test::error_of([&] { evaluate(program, {}); });
  CHECK_EQ(fault.code, ErrorCode::unwritten_output);
  CHECK_EQ(fault.message, "out[0, 3] is never written: no kernel writes 3 of the buffer's 12 elements");
  CHECK_EQ(fault.location.line, 2);
}

TEST_CASE("a race's report shows both accesses") {
  const Diagnostic near = fault_of("tile[i] = i\n flat[i] = tile[3 - i]");
  CHECK_EQ(near.message, "invocation 0 reads tile[3], which invocation 3 writes with no barrier between");
  CHECK_EQ(near.location.line, 7);
  REQUIRE_EQ(near.notes.size(), 1);
  CHECK_EQ(near.notes[0].message, "written here");
  CHECK_EQ(near.notes[0].location.line, 6);
  CHECK_EQ(near.fix, "put a `barrier` between the write and the read.");

  const Diagnostic far =
      fault_of("if g == 0 { let x = out[1, i] }\n barrier\n if g == 2 { flat[4 + i] = 1 }", 3);
  CHECK_EQ(
      far.message,
      "invocation 0 of workgroup (2, 0, 0) writes flat[4] (in buffer out), which invocation 0 of workgroup "
      "(0, 0, 0) reads in the same kernel");
  CHECK_EQ(far.notes.at(0).message, "read here, as out[1, 0]");
}

TEST_CASE("races across trips of a loop, and among many readers") {
  const std::string exchange = "for j in 0..2 { tile[i] = j\n barrier\n flat[i] += tile[3 - i]\n";
  CHECK_EQ(verdict(exchange + "}"), "data-race");
  CHECK_EQ(verdict(exchange + "barrier }"), "none");
  for (const char* writer : {"0", "1", "3"}) {
    CHECK_EQ(verdict(fmt::format("let x = flat[0]\n if i == {} {{ flat[0] = x }}", writer)), "data-race");
  }
  CHECK_EQ(verdict("tile[i] = i\n let x = workgroup_sum(i)\n flat[i] = tile[0]"), "data-race");
}

TEST_CASE("a race comes ahead of the uninitialized read that it causes") {
  CHECK_EQ(verdict("flat[i] = tile[3 - i]\n tile[i] = 1"), "data-race");
  CHECK_EQ(verdict("flat[i] = tile[3 - i]\n barrier\n tile[i] = 1"), "uninitialized-read");
  CHECK_EQ(verdict("if g == 0 { flat[i] = fresh[i] }\n if g == 5 { fresh[i] = 1 }", 6), "data-race");
  CHECK_EQ(verdict("let x = tile[3 - i]\n assert x > 0, \"set\"\n flat[x - 1] = 1\n tile[i] = 1"),
           "data-race");
  CHECK_EQ(
      verdict("if g == 0 { while fresh[0] == 0 { } } else if i == 0 { fresh[0] = 1 }", 2, {.max_steps = 99}),
      "data-race");
}

TEST_CASE("random accesses race exactly when some pair of them does") {
  struct Event {
    std::size_t kind;
    std::uint64_t group, lane;
    int epoch;
  };
  const std::vector<std::string> statements = {"let x = flat[0]", "atomic_add(out[0, 0], 1)", "flat[0] = 1"};
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 1500; ++trial) {
    std::string body;
    std::vector<Event> events;
    bool races = false;
    for (int epoch = 0, left = 2 + trial % 4; left > 0; --left) {
      const Event now{random() % 5 / 2, random() % 5 / 4 * (1 + random() % 2), random() % 3, epoch};
      body += fmt::format("if g == {} && i == {} {{ {} }}\n", now.group, now.lane, statements[now.kind]);
      for (const Event& other : events) {
        const bool unordered =
            now.group != other.group || (now.lane != other.lane && now.epoch == other.epoch);
        races = races || (unordered && (now.kind != other.kind || now.kind == 2));
      }
      events.push_back(now);
      if (random() % 2 == 0) continue;
      body += "barrier\n";
      ++epoch;
    }
    CAPTURE(body);
    const EvaluateOptions options = {.threads = 1 + trial % 3};
    CHECK_EQ(verdict(body, 3, options), races ? "data-race" : "none");
    if (races) CHECK_EQ(fault_of(body, 3, options).notes.size(), 1);
  }
}

TEST_CASE("the whole workgroup must reach a barrier together") {
  CHECK_EQ(fault_of("if i == 1 { return }\n barrier").message,
           "only 3 of 4 invocations reach this `barrier`: invocation 1 has returned");
  CHECK_EQ(verdict("if i < 2 { barrier } else { barrier }"), "barrier-divergence");
  CHECK_EQ(verdict("for j in 0..2 { if j == i % 2 { barrier } }"), "barrier-divergence");
  CHECK_EQ(verdict("if i < 2 { flat[i] = workgroup_sum(i) }"), "barrier-divergence");
  CHECK_EQ(verdict("if g == 0 { return }\n if i < 9 { barrier }", 2), "none");
}

TEST_CASE("steps are counted for each invocation, over all its loops") {
  const std::string twelve_each = "for j in 0..2 { }\n for j in 0..3 * i { }\n for j in 3 * i..10 { }";
  CHECK_EQ(verdict(twelve_each, 3, {.max_steps = 12}), "none");
  CHECK_EQ(verdict(twelve_each, 3, {.max_steps = 11}), "step-limit");
  const std::string scattered = "for j in 0..i % 2 * 5 { }\n for j in 0..i / 2 * 4 { }";
  CHECK_EQ(verdict(scattered, 2, {.max_steps = 9}), "none");
  CHECK_EQ(fault_of(scattered, 2, {.max_steps = 8}).message, "invocation 3 runs more than 8 loop iterations");
  CHECK_EQ(fault_of("while i == 2 { }").message, "invocation 2 runs more than 10000000 loop iterations");
}

TEST_CASE("trap_nan stops where a value stops being finite") {
  const EvaluateOptions trap = {.trap_nan = true};
  CHECK_EQ(verdict("let x = 1.0 / f32(i)"), "none");
  CHECK_EQ(fault_of("let x = 1.0 / f32(i)", 1, trap).message, "1.0 / 0.0 gives inf");
  CHECK_EQ(fault_of("let x = log(1.5 - f32(i))", 1, trap).message, "log(-0.5) gives nan");
  CHECK_EQ(fault_of("let x = f16(30000 * i)", 1, trap).message, "f16(90000) gives inf");
  CHECK_EQ(verdict("let x = workgroup_sum(3e38)", 1, trap), "non-finite");
  CHECK_EQ(verdict("let x = i > 0 ? 1.0 / f32(i) : 0.0\n let y = x - inf\n let z = tanh(1e30 * x)", 1, trap),
           "none");
}

TEST_CASE("the fault that is reported does not depend on the number of threads") {
  for (const char* body : {"for j in 0..(g < 40 ? 3000 : 0) { }\n assert g < 39, \"late\"",
                           "if i == 0 && g % 50 == 49 { flat[0] += 1 }"}) {
    const auto report = [&](int threads) {
      return std::string(Error(fault_of(body, 200, {.threads = threads})).what());
    };
    for (const int threads : {0, 2, 5, 16}) CHECK_EQ(report(threads), report(1));
  }
}

}  // namespace
}  // namespace kiln
