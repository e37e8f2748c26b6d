// Exports for processors other than the host's, which run under qemu.

#include <bit>
#include <cmath>
#include <random>

#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/export/exported.h"

namespace kiln::test {
namespace {

constexpr std::string_view triple = R"(program triple {
  param n: u32
  buffer x: read_write f32[n]
  kernel main workgroup(64) groups(ceil_div(n, 64)) { if global_id.x < n { x[global_id.x] = fma(x[global_id.x], 3, 1) } }
})";

constexpr std::string_view caller = R"(#include <stdio.h>
#include "triple.h"
int main(void) {
  float x[100];
  for (int i = 0; i < 100; ++i) x[i] = (float)i;
  triple_params params = {100};
  triple_plan plan;
  triple_buffers buffers = {x};
  uint32_t status = 0, index = 9;
  const uint32_t code = triple_prepare(&params, &plan);
  triple_run(&plan, &buffers, NULL, &status);
  if (code != status) return 1;
  if (code) return puts(triple_message(code)) < 0;
  triple_processor(&index);
  return printf("%s %g\n", triple_feature(index), x[99]) < 0;
})";

class Processors : public Shell {
 public:
  void build(const std::string& compiler, const std::string& processors) const {
    write("triple.kir", triple);
    write("main.c", caller);
    output(fmt::format("ir-dump triple.kir --export cpu --cpu {} -o . && {} main.c triple.o -o main",
                       processors, compiler));
  }
};

TEST_CASE_FIXTURE(Processors, "an Arm export chooses by what the processor has, or refuses") {
  const std::string compiler = "aarch64-linux-gnu-gcc -std=c99 -static";
  build(compiler, "cortex-a53,a64fx");
  CHECK_EQ(output("qemu-aarch64 -cpu cortex-a53 ./main"), "cortex-a53 298\n");
  CHECK_EQ(output("qemu-aarch64 -cpu max ./main"), "a64fx 298\n");
  build(compiler, "a64fx");
  CHECK(matches(output("qemu-aarch64 -cpu cortex-a53 ./main"), "...unsupported...a64fx...\nFix: ..."));
}

#if defined(__x86_64__)

TEST_CASE_FIXTURE(Processors, "an x86 export chooses by what the processor has, or refuses") {
  const auto on = [&](const char* model) { return output(fmt::format("qemu-x86_64 -cpu {} ./main", model)); };
  build(strict_c, "x86-64-v3,x86-64-v4,x86-64-v2");
  CHECK_EQ(on("Nehalem"), "x86-64-v2 298\n");
  CHECK_EQ(on("Haswell"), "x86-64-v3 298\n");
  CHECK_EQ(on("Haswell,-xsave"), "x86-64-v2 298\n");
  CHECK(has(on("core2duo"), "cannot run"));
  CHECK(output("./main").ends_with(" 298\n"));
  build(strict_c, "x86-64-v4");
  CHECK(matches(on("Haswell"), "...unsupported...x86-64-v4...\nFix: ..."));
  for (const char* list : {"x86-64-v3,,x86-64-v4", "x86-64-v3,cortex-a72", "x86-64-v3,pentium9"})
    failure(fmt::format("ir-dump triple.kir --export cpu --cpu {} -o .", list), 2, "usage");
}

template <class T, class Bits>
void check_fma(DType type) {
  constexpr std::int64_t count = 200'000;
  constexpr T infinity = std::numeric_limits<T>::infinity();
  const std::array<T, 7> specials = {
      0, -T(0), 1, infinity, -infinity, std::numeric_limits<T>::denorm_min(), std::numeric_limits<T>::max()};
  std::mt19937_64 dice(1);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&](int kind) -> T {
    if (kind == 0) return std::bit_cast<T>(static_cast<Bits>(dice()));
    if (kind == 1) return specials.at(dice() % specials.size());
    // Few bits at each end make products that lie at or near a tie.
    const T sparse = 1 + std::ldexp(static_cast<T>(dice() % 8),
                                    -static_cast<int>(dice() % std::numeric_limits<T>::digits));
    return std::ldexp(dice() % 2 == 0 ? sparse : -sparse, static_cast<int>(dice() % 120) - 60);
  };
  const Tensor a(type, {count}), b(type, {count}), c(type, {count}), expected(type, {count});
  for (std::int64_t i = 0; i < count; ++i) {
    const int kind = static_cast<int>(i / 256 % 6);
    const T x = draw(kind), y = draw(kind), z = kind == 2 ? -(x * y) : draw(kind);
    std::tie(a.data<T>()[i], b.data<T>()[i], c.data<T>()[i]) = std::tuple(x, y, z);
    expected.data<T>()[i] = std::fma(x, y, z);
  }
  const Program program = parse(fmt::format(R"(program p {{
    param n: u32
    buffer a: read {0}[n]; buffer b: read {0}[n]; buffer c: read {0}[n]; buffer out: write {0}[n]
    kernel k workgroup(64) groups(n / 64) {{ let i = global_id.x; out[i] = fma(a[i], b[i], c[i]) }}
  }})",
                                            name_of(type)));
  CHECK_EQ(difference(Client(program, "cpu", {.arch = "x86-64-v2"}).run({{"a", a}, {"b", b}, {"c", c}}),
                      {{"out", expected}}),
           "");
}

TEST_CASE_FIXTURE(Processors, "without the instruction, an fma is still rounded once, and calls nothing") {
  check_fma<float, std::uint32_t>(f32);
  check_fma<double, std::uint64_t>(f64);
  build(strict_c, "x86-64-v2");
  CHECK_FALSE(has(output("nm -u triple.o"), "fma"));
}

#endif

}  // namespace
}  // namespace kiln::test
