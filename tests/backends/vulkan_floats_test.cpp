// GLSL's functions need not keep signed zeros, infinities, NaNs and subnormals. Kiln mends them, or asks the
// driver for them with two extensions.

#include <cmath>
#include <cstdlib>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "backends/spirv/float_extensions.h"
#include "backends/spirv/vulkan/capabilities.h"
#include "tests/support/checks.h"

namespace kiln::test {
namespace {

Program functions_of(DType type) {
  return parse(fmt::format(R"(program p {{
    param n: u32
    buffer x: read {0}[n]
    buffer out: write {0}[n, 6]
    kernel main workgroup(32) groups(1) {{
      let i = local_index
      if i >= n {{ return }}
      out[i, 0] = abs(x[i]); out[i, 1] = sqrt(x[i]); out[i, 2] = floor(x[i]); out[i, 3] = ceil(x[i])
      out[i, 4] = round(x[i]); out[i, 5] = fma(x[i], x[i], x[i])
    }}
  }})",
                           name_of(type)));
}

template <class T>
void check_functions(const Device& device, DType type) {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  const std::vector<T> x = {0, -T(0), infinity, -infinity, NAN, 0.25, -0.25, -0.5, 2.25, -2.5, 0x1p60, 4};
  std::vector<T> expected;
  for (const T each : x) {
    expected.insert(expected.end(), {std::abs(each), std::sqrt(each), std::floor(each), std::ceil(each),
                                     std::nearbyint(each), std::fma(each, each, each)});
  }
  CHECK_EQ(difference(device.compile(functions_of(type)).run({{"x", Tensor::of(x)}}),
                      {{"out", Tensor::of(expected, {std::ssize(x), 6})}}),
           "");
}

TEST_CASE("the functions keep special values, with the driver's extensions and without") {
  // Debian's validation layer knows neither extension, so under it kiln leaves them off.
  for (const char* validated : {"1", "0"}) {
    setenv("KILN_VULKAN_VALIDATE", validated, 1);
    const Device device = Device::open("vulkan");
    check_functions<float>(device, f32);
    check_functions<double>(device, f64);
  }
}

TEST_CASE("the extensions take the place of the older modes and of GLSL's Fma") {
  const spirv::Profile profile = {.float_controls2 = true, .exact_fma = {32}};
  for (const DType type : {f32, f64}) {
    const std::vector<std::uint32_t> words = spirv::use_float_extensions(
        spirv::compile(ir::module_of(functions_of(type)), {}, Target::vulkan(), profile).words, profile);
    std::multiset<std::pair<std::uint32_t, std::uint32_t>> found;  // Each opcode, with what tells its kind.
    for (std::size_t at = 5; at < words.size(); at += words[at] >> 16) {
      const std::uint32_t opcode = words[at] & 0xffff;
      const bool is_mode_or_decoration = opcode == 16 || opcode == 71 || opcode == 331;
      found.emplace(opcode, opcode == 12 ? words[at + 4] : is_mode_or_decoration ? words[at + 2] : 0);
    }
    CHECK_EQ(found.count({4427, 0}), type == f32 ? 1 : 0);  // OpFmaKHR
    CHECK_EQ(found.count({12, 50}), type == f32 ? 0 : 1);   // GLSL's Fma
    CHECK_GE(found.count({331, 6028}), 1);                  // FPFastMathDefault
    CHECK_EQ(found.count({16, 4461}), 0);                   // SignedZeroInfNanPreserve
    CHECK_EQ(found.count({71, 42}), 0);                     // NoContraction
  }
}

}  // namespace
}  // namespace kiln::test
