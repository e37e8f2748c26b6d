// dot4_i8 and its kin: the values of a plain loop on every device and processor, by the instructions for
// them.

#include <array>
#include <cstdint>
#include <string>

#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/export/exported.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

constexpr std::array names = {"dot4_i8", "dot4_u8", "dot4_u8_i8"};
/// They decide how many products fit a 16-bit sum, and whether a byte's sign matters.
constexpr std::array<std::uint32_t, 6> masks = {0xffff'ffff, 0x7f7f'7f7f, 0x1f1f'1f1f,
                                                0x0f0f'0f0f, 0x0f80'0f0f, 0x1010'1010};
constexpr std::int64_t terms = 10, count = 256, cases = std::ssize(names) * std::ssize(masks) * 2;

struct Case {
  explicit Case(std::int64_t number)
      : op(static_cast<std::size_t>(number) / 2 / masks.size()),
        mask(masks.at(static_cast<std::size_t>(number) / 2 % masks.size())),
        masks_first(number % 2 == 0) {}

  std::string text() const {
    std::string sum = "-7";
    for (int t = 0; t < terms; ++t) {
      sum += fmt::format(" + {0}(a[{1}, i] & {2}, b[{1}, i] & {3})", names.at(op), t,
                         masks_first ? mask : ~0U, masks_first ? ~0U : mask);
    }
    return sum;
  }

  int product(std::uint32_t a, std::uint32_t b) const {
    (masks_first ? a : b) &= mask;
    int sum = 0;
    for (int i = 0; i < 4; ++i, a /= 256, b /= 256) {
      const int x = static_cast<int>(a % 256), y = static_cast<int>(b % 256);
      sum += (op == 0 && x > 127 ? x - 256 : x) * (op != 1 && y > 127 ? y - 256 : y);
    }
    return sum;
  }

  std::size_t op;
  std::uint32_t mask;
  bool masks_first;
};

Program program_of(const std::string& body, int invocations) {
  return parse(fmt::format(R"(program dots {{
    buffer a: read u32[{0}, {1}]; buffer b: read u32[{0}, {1}]; buffer out: write i32[{2}, {1}] = 0
    kernel main workgroup({3}) groups({1} / {3}) {{ let i = global_id.x; {4} }}
  }})",
                           terms, count, cases, invocations, body));
}

struct Sums {
  Sums() {
    // The first columns repeat one extreme pair of bytes, which makes the greatest sums.
    constexpr std::array<std::uint32_t, 4> extremes = {0xffff'ffff, 0x8080'8080, 0x7f7f'7f7f, 0};
    for (std::int64_t t = 0; t < terms; ++t) {
      for (std::int64_t i = 0; i < 16; ++i) {
        a.data<std::uint32_t>()[t * count + i] = extremes.at(i / 4);
        b.data<std::uint32_t>()[t * count + i] = extremes.at(i % 4);
      }
    }
    for (std::int64_t number = 0; number < cases; ++number) {
      const Case each(number);
      body += fmt::format("out[{}, i] = {}\n", number, each.text());
      for (std::int64_t i = 0; i < count; ++i) {
        int sum = -7;
        for (std::int64_t at = i; at < terms * count; at += count)
          sum += each.product(a.data<std::uint32_t>()[at], b.data<std::uint32_t>()[at]);
        expected["out"].data<std::int32_t>()[number * count + i] = sum;
      }
    }
  }

  Tensor a = random_tensor(u32, {terms, count}, 1), b = random_tensor(u32, {terms, count}, 2);
  Arguments arguments = {{"a", a}, {"b", b}};
  TensorMap expected = {{"out", Tensor(i32, {cases, count})}};
  std::string body;
};

TEST_CASE_FIXTURE(Sums, "sums of dot products are exact on every device") {
  for (const int invocations : {1, 16})
    CHECK_EQ(difference(check_everywhere(program_of(body, invocations), arguments), expected), "");
}

TEST_CASE_FIXTURE(Sums, "and for other processors") {
  if (is_left_out("cpu")) return;
#if defined(__x86_64__)
  for (const char* processor : {"x86-64", "x86-64-v2", "cortex-a53", "neoverse-n1", "neoverse-v1"}) {
    INFO(std::string(processor));
    CHECK_EQ(difference(Client(program_of(body, 8), "cpu", {.arch = processor}).run(arguments), expected),
             "");
  }
#endif
}

TEST_CASE("each processor's instruction is used, and pmaddubsw only where it cannot saturate") {
  const auto uses = [](const std::string& value, const std::string& arch, const std::string& instruction) {
    const Program program = program_of("out[0, i] = " + value, 16);
    return has(arch.empty() ? to_ptx(program) : dump(program, "asm", "cpu", {.arch = arch}), instruction);
  };
  const std::string whole = "dot4_u8_i8(a[0, i], b[0, i])";
  CHECK(uses(whole, "znver4", "vpdpbusd"));
  CHECK(uses(whole, "alderlake", "vpdpbusd"));
  CHECK(uses(whole, "neoverse-n1", "sdot"));
  CHECK(uses(whole, "neoverse-v1", "usdot"));
  CHECK(uses(whole, "", "dp4a.u32.s32"));
  CHECK_FALSE(uses(whole, "haswell", "vpmaddubsw"));
  CHECK(uses("dot4_u8_i8(a[0, i] >> 4 & 0x0f0f0f0f, b[0, i])", "haswell", "vpmaddubsw"));
  CHECK(uses("dot4_u8_i8(a[0, i] >> 4 & 0x0f0f0f0f, b[0, i])", "skylake-avx512", "vpmaddubsw"));
}

TEST_CASE("SPIR-V has the instruction only for a target that has it") {
  const Program program = program_of("out[0, i] = dot4_u8_i8(a[0, i], b[0, i])", 16);
  CHECK(has(dump(program, "mlir", "vulkan", {.arch = "vulkan,+integer_dot"}), "spirv.SUDot"));
  CHECK_FALSE(has(dump(program, "mlir", "vulkan"), "Dot"));
}

}  // namespace
}  // namespace kiln::test
