// The caller's floating-point mode changes no bit, and is the same afterwards.

#include <bit>
#include <cfenv>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace kiln::test {
namespace {

/// Sets a rounding mode, and flushes subnormals as -ffast-math does.
class OddMode {
 public:
  explicit OddMode(int rounding) : rounding_(rounding) {
    std::fegetenv(&saved_);
    std::fesetround(rounding);
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1U << 24);
#endif
  }
  OddMode(const OddMode&) = delete;
  OddMode& operator=(const OddMode&) = delete;
  ~OddMode() {
    const volatile float least = 1e-39F;
    const bool is_kept = std::fegetround() == rounding_ && std::bit_cast<std::uint32_t>(least * 2) == 0;
    std::fesetenv(&saved_);
    CHECK(is_kept);
  }

 private:
  int rounding_;
  std::fenv_t saved_ = {};
};

constexpr std::array roundings = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};

constexpr std::string_view text = R"(program p {
  param a: f32
  param b: f64 = 0.1
  let third = a / 3
  let tiny = f32(1e-39) * a
  buffer out: write u32[7]
  kernel main workgroup(1) groups(1) {
    out[0] = bitcast<u32>(f32(1e-39))
    out[1] = bitcast<u32>(third)
    out[2] = bitcast<u32>(tiny)
    out[3] = bitcast<u32>(f32(b))
    out[4] = bitcast<u32>(f32(0.7))
    out[5] = u32(bitcast<u64>(b) & 0xffff)
    out[6] = bitcast<u32>(f32(u32(a) * 8388609 + 1))
  }
})";
// For a = 2: 1e-39, 2 / 3, 2e-39, 0.1, 0.7, the end of 0.1 as an f64, and 16777219 rounded to even.
const std::vector<std::uint32_t> bits = {0x000a'e398, 0x3f2a'aaab, 0x0015'c730, 0x3dcc'cccd,
                                         0x3f33'3333, 0x999a,      0x4b80'0002};

TEST_CASE("parsing, outer lets and fixed params give the default mode's bits") {
  for (const int rounding : roundings) {
    INFO("rounding ", rounding);
    const OddMode mode(rounding);
    const Program program = parse(parse(text).to_text());
    CHECK_EQ(evaluate(program, {{"a", 2}})["out"].to_vector<std::uint32_t>(), bits);
    for (const Device& each : devices()) {
      INFO(each.name());
      const Executable fixed = each.compile(program, {.fixed = {{"a", 2}, {"b", 0.1}}});
      CHECK_EQ(fixed.run({})["out"].to_vector<std::uint32_t>(), bits);
      if (each.name() == "vulkan") continue;  // A driver that runs on the CPU may inherit the mode.
      CHECK_EQ(each.compile(program).run({{"a", 2}})["out"].to_vector<std::uint32_t>(), bits);
    }
  }
}

TEST_CASE("ops, graphs and dumps come out the same") {
  const auto everything = [] {
    Graph graph("g");
    const Value x = graph.input("x", f32, {3, 7});
    graph.output("out", mean(gelu(x * 1e-39 + 0.1) / 3));
    const OpInputs inputs = specs_of({{"q", "f32[2,3]"}, {"k", "f32[2,3]"}, {"v", "f32[2,3]"}});
    const Program program = graph.program();
    return program.to_text() + to_ptx(program) + OpProgram(op("attention"), inputs).program().to_text() +
           Scalar(1e-39).cast(f32).to_string() + Attribute::parse("0.3").to_string();
  };
  const std::string expected = everything();
  for (const int rounding : roundings) {
    const OddMode mode(rounding);
    CHECK(everything() == expected);
  }
}

}  // namespace
}  // namespace kiln::test
