// What is particular to the CPU back end: strips, masks, addresses and threads.

#include <numeric>
#include <thread>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/device.h>
#include <kiln/evaluate.h>
#include <kiln/files.h>

#include "backends/backends.h"
#include "tests/backends/fenced.h"
#include "tests/support/checks.h"
#include "tests/support/folder.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace kiln {
namespace {

Program program_with(const std::string& body, const std::string& workgroup = "64",
                     const std::string& type = "u32") {
  return parse(fmt::format(R"(program p {{
    param n: u32
    buffer a: read {2}[n]
    buffer out: read_write {2}[n]
    kernel main workgroup({1}) groups(3) {{
      let i = group_id.x * group_size.x * group_size.y * group_size.z + local_index
      {0}
    }}
  }})",
                           body, workgroup, type));
}

/// Compiled code gives the reference's bits or its fault, and touches nothing beside its buffers.
void check_against_reference(const Program& program, const std::string& arch = "") {
  const Executable compiled = Device::open("cpu").compile(program, {.arch = arch});
  const DType type = program.buffers()[0].type;
  for (const std::int64_t n : {1, 37, 150, 400}) {
    CAPTURE(n);
    const Tensor a = test::random_tensor(type, {n}, 1);
    const Tensor out = test::random_tensor(type, {n}, 2);
    std::optional<TensorMap> expected;
    try {
      expected = evaluate(program, {{"a", a}, {"out", out}});
    } catch (const Error& error) {
      INFO(std::string(error.what()));
      REQUIRE_EQ(error.code(), ErrorCode::out_of_bounds);
    }
    for (const bool at_end : {false, true}) {
      const test::Fenced input(a, at_end);
      const test::Fenced output(out, at_end);
      const Launch launch = compiled.bind({{"a", input.tensor()}, {"out", output.tensor()}});
      launch.start();
      if (expected) {
        launch.wait();
        CHECK_EQ(test::difference(launch.outputs(), *expected), "");
      } else {
        CHECK_EQ(test::error_of([&] { launch.wait(); }).code, ErrorCode::out_of_bounds);
      }
    }
  }
}

TEST_CASE("each way of reaching memory stays inside the array") {
  for (const char* body : {
           "if i < n { out[i] = a[i] }",
           "out[i] = a[i]",
           "if i - 5 < n { out[i - 5] = a[i - 5] }",
           "if i < n { out[i] = a[i - 1] }",
           "if i < n { out[n - 1 - i] = a[i] }",
           "if i < n { out[i] = a[n - 1 - i] }",
           "if i * 2 < n { out[i] = a[i * 2] }",
           "if i * 3 + 1 < n { out[i * 3] = a[i * 3 + 1] }",
           "if i * 4 - 9 < n { out[i - 3] = a[i * 4 - 9] }",
           "if i * 5 < n { out[i] = a[n - 1 - i * 5] }",
           "if i < n { out[i] = a[min(i + 3, n - 1)] }",
           "if i < n && i % 3 != 0 { out[i] = a[i * i % n] }",
           "if i == 70 { out[n - 1] = a[i / 2] }",
           "if i64(i) - 2 >= 0 && i64(i) - 2 < i64(n) { out[i64(i) - 2] = a[u64(global_id.x) % u64(n)] }",
           "if i * 2 + 1 < n { out[i * 2 + 1] = a[i] }",
           "if i < n / 4 && i % 5 != 0 { out[i * 4 + 3] = a[i] }",
           "for j in i..n step 192 { out[j] = a[j] }",
           "for j in i..n + 1 step 192 { out[j] = a[j] }",
       }) {
    for (const char* type : {"f32", "u8"}) {
      CAPTURE(std::string(body));
      CAPTURE(std::string(type));
      check_against_reference(program_with(body, "64", type));
    }
  }
}

TEST_CASE("runs of neighbouring loads are transposed") {
  const auto program = [](const char* start, const char* guard, const char* type, const char* workgroup) {
    return parse(fmt::format(R"(program p {{
      param n: u32
      buffer a: read {2}[200]
      buffer out: write {2}[20, 128] = 0
      kernel main workgroup({3}) groups(1) {{
        let i = local_index
        let start = min({0}, 180)
        if {1} {{ unroll for j in 0..20 {{ out[j, i] = a[start + (j + 7) % 20] }} }}
      }}
    }})",
                             start, guard, type, workgroup));
  };
  const Device cpu = Device::open("cpu");
  for (const auto& [type, workgroup] : {std::pair{f32, "64"}, {f64, "16"}, {u8, "20"}, {f16, "8, 2"}}) {
    for (const auto& [start, guard] :
         {std::pair{"i * 9", "true"}, {"i + n", "true"}, {"i * n", "i % 3 != 0"}}) {
      const Program p = program(start, guard, std::string(name_of(type)).c_str(), workgroup);
      CHECK_NE(cpu::to_report(p, {}).find("load a: transposed"), std::string::npos);
      const Tensor values = test::random_tensor(type, {200}, 1);
      const test::Fenced a(values, true);
      CHECK_EQ(test::difference(cpu.compile(p).run({{"n", 5U}, {"a", a.tensor()}}),
                                evaluate(p, {{"n", 5U}, {"a", values}})),
               "");
    }
  }
  // A store between two loads ends their run.
  check_against_reference(program_with(R"(shared t: u32[64, 8]
      unroll for j in 0..8 { t[local_index, j] = i + j }
      var s = 0
      unroll for j in 0..8 { s = s * 3 + t[local_index, j]; if j == 4 { t[local_index, (n + 5) % 3 + 5] = s } }
      if i < n { out[i] = s })"));
}

TEST_CASE("a narrowed value that only one lane stores leaves the next elements alone") {
  for (const DType type : {u8, u16, bf16}) {
    const std::string name(name_of(type));
    const std::string body = fmt::format(R"(if n >= 16 && group_id.x == 0 {{
        let x = {}(bitcast<u32>(f32(a[local_index]) * 1.1) >> 3)
        if local_index < 1 {{ out[local_index] = x }}
      }})",
                                         name);
    const Program program = program_with(body, "16", name);
    const Arguments arguments = {{"a", test::random_tensor(type, {16}, 1)},
                                 {"out", test::random_tensor(type, {16}, 2)}};
    CHECK_EQ(
        test::difference(Device::open("cpu").compile(program).run(arguments), evaluate(program, arguments)),
        "");
  }
}

TEST_CASE("under a condition, a load gives the value from before the store that follows it") {
  for (const char* type : {"f32", "f64", "u32", "u8"}) {
    for (const char* memory : {"out[i]", "tile[local_index]"}) {
      const Program program = parse(fmt::format(R"(program p {{
        buffer a: read {0}[64]; buffer out: read_write {0}[64]; buffer old: write {0}[64]
        kernel main workgroup(64) groups(1) {{
          let i = global_id.x
          shared tile: {0}[64]
          tile[local_index] = out[i]
          barrier
          var taken = {0}(7)
          if f32(a[i]) > 0 {{ let before = {1}; {1} = 9; taken = before }}
          old[i] = taken
          barrier
          if i < 32 {{ out[i] = tile[63 - local_index] }}
        }}
      }})",
                                                type, memory));
      std::vector<std::uint32_t> chosen(64), given(64), old(64);
      for (std::uint32_t i = 0; i < 64; ++i) {
        chosen[i] = i % 3;
        given[i] = 100 + i;
        old[i] = i % 3 > 0 ? 100 + i : 7;
      }
      const auto typed = [&](const auto& values) {
        return Tensor::of<std::uint32_t>(values).cast(program.buffers()[0].type);
      };
      const TensorMap results =
          Device::open("cpu").compile(program).run({{"a", typed(chosen)}, {"out", typed(given)}});
      CHECK_MESSAGE(test::difference({{"old", results["old"]}}, {{"old", typed(old)}}) == "",
                    std::string(type), " ", std::string(memory));
    }
  }
}

TEST_CASE("control flow agrees with the reference in every layout of strips") {
  const std::array bodies = {
      // Counters at the very top of their type, and lanes whose start has wrapped.
      R"(var s = 0
         for j in 0xffffffb0 + min(local_index, 70)..0xffffffff step 7 { s += j }
         for j in local_index - 3..70 step 4 { s += j }
         for j in i32(i) - 20..i32(a[0] % 9) step i32(local_index % 3) + 1 { s = s * 3 + u32(j); if s % 11 == 0 { break } }
         var t: u32[5] = i
         while s > 40 { s /= 3; t[s % 5] += s; if s % 2 == 0 { continue }; t[2] ^= i }
         if i < n { out[i] = s + t[2] + t[i % 5] + local_index / 32 + local_index % 32 + local_id.y * 7 + local_id.z })",
      // Invocations part ways around a barrier that those who stay never reach.
      R"(shared tile: u32[1024]
         var s = i
         for j in 0..2 + local_index % 3 {
           if j < 2 { tile[local_index] = s; barrier; s += tile[0]; barrier }
           if s % 2 == 0 { if n == 0 { barrier }; s += 5 }
           s = s * 3 + j
         }
         while true { s += workgroup_sum(s); if workgroup_max(s % 64) % 4 != 0 || s != s { break }; if n > 0 { break } }
         if i < n { out[i] = s })",
  };
  for (const char* body : bodies) {
    for (const char* workgroup : {"1", "2", "64", "100", "3, 5, 2", "1, 16", "8, 4", "12, 3"}) {
      CAPTURE(std::string(body));
      CAPTURE(std::string(workgroup));
      check_against_reference(program_with(body, workgroup));
    }
#if defined(__x86_64__)
    check_against_reference(program_with(body, "100"), "x86-64");
#endif
  }
}

TEST_CASE("lanes run a loop by themselves, from its start or once few are left") {
  const std::array bodies = {
      "var s = 0; for j in a[i % n] % n..n { s = s * 3 + a[a[j] % n] }; if i < n { out[i] = s }",
      "var s = 0; for j in i32(i % 7) - 9..i32(i * i % 40) step i32(i % 3) + 1 { s += a[u32(j) % n] }; if i "
      "< n { out[i] = s }",
      // It leaves the array, or else reads its last element.
      "var s = 0; for j in i * i % 31..38 { s += a[j] }; if i < n { out[i] = s }",
      // Every kind of value goes in and comes out, and the lanes that stay out keep theirs.
      R"(var s = u64(i) << 31; var odd = i % 2 == 1; var byte = u8(i); var unread = 7; var t: u32[3] = i
         let wide = i64(global_id.x) - 9
         if i % 3 != 0 {
           for j in i * i % 5..a[i % n] % 9 {
             var mine: u32[2] = j
             mine[a[j % n] % 2] = local_id.x + local_id.y
             t[j % 3] += mine[1] + a[(i + j) % n]
             s += u64(wide); odd = !odd; byte = u8(a[j % n]); unread = j
             if t[0] % 7 == 0 { break }
           }
         }
         if i < n { out[i] = u32(s >> 7) + u32(odd) + u32(byte) + unread + t[i % 3] })",
      R"(var at = i % n; var s = 0
         while a[at] % 4 != 0 && s < 9 { at = a[(at + 1) % n] % n; s += 1 }
         if i < n { out[i] = at + s })",
  };
  for (const char* body : bodies) {
    for (const char* workgroup : {"64", "3, 5, 2"}) {
      CAPTURE(std::string(body));
      CAPTURE(std::string(workgroup));
      const Program program = program_with(body, workgroup);
      // Otherwise it counts the lanes that are left.
      CHECK((cpu::to_report(program, {}).find("load a: scalar") != std::string::npos ||
             cpu::to_mlir(program, {}).find("llvm.ctpop") != std::string::npos));
      check_against_reference(program);
    }
  }
  const Program sparse = read_kir(test::source_path("tools/bench/kernels/sparse_rows.kir"));
  CHECK_NE(cpu::to_report(sparse, {}).find("load x: scalar"), std::string::npos);
  // A search, a clamped window and a loop that mostly computes start as vectors.
  for (const char* body :
       {"var at = i % n; while a[at] % 2 != 0 && at > 0 { at /= 2 }; out[i] = at",
        "var s = 0; for j in max(i, 2) - 2..min(i + 3, n) { s += a[j] * a[j + 9] * a[j + 20] }; out[i] = s",
        "var s = 0.0; for j in i * i..n { s += tanh(f32(a[j])) }; out[i] = u32(s)"})
    CHECK_EQ(cpu::to_report(program_with(body), {}).find("scalar"), std::string::npos);
}

TEST_CASE("division by a size that is given at launch is exact") {
  for (const DType type : {u32, i32, u64, i64}) {
    const Program program = parse(fmt::format(R"(program p {{
      param first: {0}
      param size: {0}
      buffer out: write {0}[6, 128]
      kernel main workgroup(64) groups(2) {{
        let i = global_id.x
        let flat = {0}(i) + first
        out[0, i] = flat / size; out[1, i] = flat % size
        out[2, i] = flat % size / (size / 3); out[3, i] = ceil_div(flat * 5, size)
        let mixed = flat * {0}(i * i)
        out[4, i] = mixed / size; out[5, i] = mixed % size
      }}
    }})",
                                              name_of(type)));
    const Executable compiled = Device::open("cpu").compile(program);
    // Each type's edges, and numbers from which a strip just fits below the next multiple, or just does not.
    std::vector<Scalar> numbers;
    for (const int power : {0, 5, 6, 16, 31, 32, 63}) {
      for (const std::uint64_t less : {0U, 1U, 2U, 33U})
        numbers.push_back(Scalar((std::uint64_t{1} << power) - less).cast(type));
    }
    for (const Scalar first : numbers) {
      for (const Scalar size : numbers) {
        CAPTURE(first.bits());
        CAPTURE(size.bits());
        const Arguments arguments = {{"first", first}, {"size", size}};
        REQUIRE_EQ(test::difference(compiled.run(arguments), evaluate(program, arguments)), "");
      }
    }
  }
}

TEST_CASE("indices from a divided flat index reach their elements, whatever the strides") {
  for (const char* index :
       {"i / n * 7 + i % n", "i / n", "i % n * (n % 3) + i / n", "i % (n / 2) + n / 2 + 1"}) {
    CAPTURE(std::string(index));
    check_against_reference(program_with(fmt::format("let x = a[{}]; if i < n {{ out[i] = x }}", index)));
  }
}

TEST_CASE(
    "a masked access at either end of a shared array leaves its other elements, and its neighbours, alone") {
  for (const char* workgroup : {"64", "20"}) {
    check_against_reference(program_with(R"(
        shared before: u32[5]; shared t: u32[5]; shared after: u32[5]
        let me = local_index
        if me < 5 { before[me] = 1; t[me] = a[0]; after[me] = 2 }
        barrier
        if me - 15 < 3 { t[me - 15] += me }
        barrier
        if me == 0 { t[me + 4] *= 3 }
        barrier
        if 17 - me < 4 && me != 16 { t[17 - me] += me * i }
        barrier
        if me - 2 < 5 { atomic_add(t[me - 2], me) }
        barrier
        if i < n { out[i] = before[i % 5] + t[i % 5] + after[i % 5] })",
                                         workgroup));
  }
}

TEST_CASE("arrays too large for the stack are each thread's own") {
  check_against_reference(program_with(R"(
      shared tile: u32[100000]
      var mine: u32[2000] = i
      for j in local_index..100000 step 16 { tile[j] = j * i }
      barrier
      mine[i * 7] = tile[99999 - i]
      barrier
      if i < n { out[i] = mine[i * 7] + mine[1999] })",
                                       "16"));
}

TEST_CASE("the report says how each access is made") {
  const std::string report = cpu::to_report(program_with(R"(if i < n {
      var s = a[0]
      s += a[i * 2]
      s += a[s]
      for j in 0..n { s += a[j * n] }
      out[i] = s })"),
                                            {});
  CAPTURE(report);
  for (const char* line :
       {":8:15: load a: uniform, no check", ":9:12: load a: strided, checked\n",
        ":10:12: load a: gather, checked\n", ":11:28: load a: uniform, checked before the loop",
        ":12:7: store out: contiguous, no check"}) {
    CHECK_NE(report.find(line), std::string::npos);
  }
}

TEST_CASE("indices reach the end of the largest buffer") {
  const Program program = parse(R"(program last {
    param n: u32
    buffer bytes: read_write u8[n]
    kernel main workgroup(64) groups(2) {
      if global_id.x < 100 { bytes[n - 100 + global_id.x] = u8(global_id.x + 1) }
    }
  })");
  const Device device = Device::open("cpu");
  const auto last_byte = [&](std::int64_t n, const CompileOptions& options) {
    const Tensor bytes(u8, {n});  // Pages that are never touched cost nothing.
    const Launch launch = device.compile(program, options).bind({{"bytes", bytes}});
    launch.start();
    launch.wait();
    return bytes.data<std::uint8_t>().back();
  };
  CHECK_EQ(last_byte(4'200'000'000, {}), 100);
  CHECK_EQ(last_byte(0xffffffff, {.fixed = {{"n", 0xffffffffU}}}), 100);
  CHECK_EQ(test::error_of([&] { last_byte(0xffffffff, {}); }).code, ErrorCode::unsupported);
}

TEST_CASE("each way of reaching memory finds elements more than 4 GiB into a buffer") {
  const Executable far = Device::open("cpu").compile(parse(R"(program far {
    param rows: u32
    buffer big: read_write u32[rows, 1024]
    buffer lanes: read u32[64]
    buffer out: write u32[64]
    view last: u32[1024] of big offset((rows - 1) * 1024)
    kernel store workgroup(64) groups(1) {
      let i = local_index
      big[rows - 1, i] = i + 1
      big[rows - 2, 2 * i] = i + 101
      big[rows - 3 - lanes[i], 5] = i + 201
      atomic_add(big[rows - 70, 0], i)
    }
    kernel load workgroup(64) groups(1) {
      let i = local_index
      out[i] = last[i] + big[rows - 2, 2 * i] + big[rows - 3 - lanes[i], 5] + big[rows - 70, 0]
    }
  })"));
  std::vector<std::uint32_t> lanes(64);
  for (std::uint32_t i = 0; i < 64; ++i) lanes[i] = i * 37 % 64;
  // Past 2^32 bytes, and past 2^31 elements, where a signed index turns negative. Pages that are never
  // touched cost nothing.
  for (const std::size_t rows : {(1U << 20) + 100, (1U << 21) + 100}) {
    const Tensor big(u32, {static_cast<std::int64_t>(rows), 1024});
    const Launch launch = far.bind({{"big", big}, {"lanes", Tensor::of(lanes)}});
    launch.start();
    launch.wait();
    const std::span<std::uint32_t> data = big.data<std::uint32_t>();
    for (std::size_t i = 0; i < 64; ++i) {
      CHECK_EQ(data[(rows - 1) * 1024 + i], i + 1);
      CHECK_EQ(data[(rows - 2) * 1024 + 2 * i], i + 101);
      CHECK_EQ(data[(rows - 3 - lanes[i]) * 1024 + 5], i + 201);
      CHECK_EQ(launch.outputs()["out"].data<std::uint32_t>()[i], 3 * i + 303 + 2016);
    }
  }
}

TEST_CASE("results that outgrow the cache arrive whole, aligned or not") {
  const Executable count = Device::open("cpu").compile(parse(R"(program count {
    param n: u32
    buffer out: write u32[n]
    kernel main workgroup(64) groups(ceil_div(n, 64)) { if global_id.x < n { out[global_id.x] = global_id.x } }
  })"));
  constexpr std::int64_t n = 9'000'001;
  std::vector<std::uint32_t> expected(n);
  std::iota(expected.begin(), expected.end(), 0U);
  for (const std::int64_t skipped : {0, 3}) {
    const Tensor out = Tensor(u32, {n + skipped}).slice(0, skipped, n + skipped);
    const Launch launch = count.bind({{"out", out}});
    launch.start();
    launch.wait();
    CHECK(out.to_vector<std::uint32_t>() == expected);
  }
}

TEST_CASE("two threads compile and launch at once") {
  const Device device = Device::open("cpu", {.threads = 3});
  const Program program = program_with("for j in i..n step 192 { out[j] = a[j] + 1 }");
  std::array<std::vector<std::uint32_t>, 2> results;
  const auto run = [&](std::uint32_t which) {
    const Tensor a = Tensor::of(std::vector<std::uint32_t>(100'000, which));
    results.at(which) = device.compile(program)
                            .run({{"a", a}, {"out", Tensor(u32, {100'000})}})["out"]
                            .to_vector<std::uint32_t>();
  };
  std::thread other(run, 1);
  run(0);
  other.join();
  CHECK(results[0] == std::vector<std::uint32_t>(100'000, 1));
  CHECK(results[1] == std::vector<std::uint32_t>(100'000, 2));
}

#if defined(__x86_64__)
TEST_CASE("subnormals are kept on a thread that flushes them") {
  const Executable halve =
      Device::open("cpu").compile(program_with("if i < n { out[i] = a[i] * 0.5 }", "64", "f32"));
  const Arguments arguments = {{"a", Tensor::of({0x1p-130F})}, {"out", Tensor(f32, {1})}};
  const unsigned before = _mm_getcsr();
  constexpr unsigned flush = 0x8040;
  _mm_setcsr(before | flush);
  const TensorMap result = halve.run(arguments);
  const unsigned after = _mm_getcsr();
  _mm_setcsr(before);
  CHECK_EQ(after & flush, flush);
  CHECK_EQ(result["out"].data<float>()[0], 0x1p-131F);
}

TEST_CASE("a row that is read again after a reduction prefetches the next, and other loads do not") {
  const auto prefetches = [](const std::string& first, const std::string& second) {
    const Program program = program_with(fmt::format(R"(var sum = 0
      for j in local_index..1024 step 64 {{ sum += {} }}
      let total = workgroup_sum(sum)
      for j in local_index..1024 step 64 {{ out[group_id.x * 1024 + j] = total + {} }})",
                                                     first, second));
    return cpu::to_asm(program, {}).find("prefetch") != std::string::npos;
  };
  CHECK(prefetches("a[group_id.x * 1024 + j]", "a[group_id.x * 1024 + j]"));
  CHECK_FALSE(prefetches("j", "a[group_id.x * 1024 + j]"));
  CHECK_FALSE(prefetches("a[j]", "a[j]"));
}

TEST_CASE("code is written for other vector widths, and an unknown processor is refused") {
  const Program program = program_with("if i < n { out[i] = fma(a[i], a[i], out[i]) }", "64", "f32");
  CHECK_NE(cpu::to_asm(program, {.arch = "znver5"}).find("%zmm"), std::string::npos);
  CHECK_NE(cpu::to_asm(program, {.arch = "skylake-avx512"}).find("%zmm"), std::string::npos);
  CHECK_NE(cpu::to_asm(program, {.arch = "haswell"}).find("%ymm"), std::string::npos);
  CHECK_EQ(test::error_of([&] { cpu::to_asm(program, {.arch = "haswel"}); }).fix, "did you mean `haswell`?");
  CHECK_EQ(test::error_of([&] { cpu::to_asm(program, {.arch = "i386"}); }).code, ErrorCode::usage);
}
#endif

}  // namespace
}  // namespace kiln
