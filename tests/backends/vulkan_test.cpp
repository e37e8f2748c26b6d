// What is particular to Vulkan: lesser devices, their limits, and drivers that cut loops short.

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "backends/spirv/vulkan/abilities.h"
#include "tests/backends/programs.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using vulkan::Abilities;

Device lesser(const std::function<void(Abilities&)>& restrict) {
  return detail::make_device(vulkan::open_driver(restrict));
}

void check_unsupported(const std::function<void()>& action, std::string_view mention) {
  const Diagnostic report = error_of(action);
  CHECK_EQ(report.code, ErrorCode::unsupported);
  INFO(report.message);
  CHECK_NE(report.message.find(mention), std::string::npos);
}

TEST_CASE(
    "a device with its own memory, tiny grids, no room for params and no float atomics runs everything") {
  const Device device = lesser([](Abilities& abilities) {
    abilities.unified_memory = false;
    abilities.max_groups = {2, 1, 2};
    abilities.features.erase(spirv::Feature::buffer_float_add);
    abilities.features.erase(spirv::Feature::shared_float_add);
    abilities.profile.buffer_float_add = abilities.profile.shared_float_add = false;
    abilities.profile.push_bytes = sizeof(spirv::LaunchHeader);
    abilities.binding_alignment = 512;
  });
  for (const Case& each : all_cases()) {
    const Program program = parse(each.text);
    INFO(program.name());
    CHECK_EQ(difference(device.compile(program).run(each.arguments), evaluate(program, each.arguments)), "");
  }
}

TEST_CASE("a tensor larger than the staging buffer goes there and back") {
  const Device device = lesser([](Abilities& abilities) { abilities.unified_memory = false; });
  const Tensor bytes(u8, {(17 << 20) + 3});
  for (std::size_t i = 0; i < bytes.size(); i += 4099) bytes.set(i, static_cast<std::uint8_t>(i));
  const Tensor back = device.upload(bytes).slice(0, 1, bytes.shape()[0]).to_host();
  CHECK(std::ranges::equal(back.bytes(), bytes.bytes().subspan(1)));
}

Program one_kernel(std::string_view declarations, std::string_view workgroup, std::string_view body) {
  return parse(fmt::format("program p {{\n{}\nkernel main workgroup({}) groups(1) {{\n{}\n}}\n}}",
                           declarations, workgroup, body));
}

TEST_CASE("a missing feature is refused by name, and only if the program needs it") {
  const Device device = lesser([](Abilities& abilities) {
    abilities.features.clear();
    abilities.profile.buffer_float_add = abilities.profile.shared_float_add = false;
  });
  const auto copy_of = [](std::string_view type) {
    return one_kernel(fmt::format("buffer a: read_write {}[2]", type), "1", "a[0] = a[1]");
  };
  for (const auto& [type, feature] : {std::pair{"f64", "shaderFloat64"},
                                      {"i64", "shaderInt64"},
                                      {"bool", "storageBuffer8BitAccess"},
                                      {"bf16", "storageBuffer16BitAccess"}}) {
    check_unsupported([&device, program = copy_of(type)] { device.compile(program); }, feature);
  }
  const Program rounds = one_kernel("buffer a: read_write f32[]", "1", "a[] = f32(f16(a[])) + f32(u8(a[]))");
  CHECK_EQ(device.compile(rounds).run({{"a", Tensor::of<float>({2049}, {})}})["a"].get(0),
           Scalar(2048.0F + 255));
}

TEST_CASE("a limit is refused with the device's figure") {
  const Device device = lesser([](Abilities& abilities) {
    abilities.max_invocations = 128;
    abilities.max_workgroup[2] = 64;
    abilities.max_shared_bytes = 1000;
    abilities.max_bindings = 2;
    abilities.max_nesting = 2;
    abilities.max_binding_bytes = 4096;
    abilities.max_allocation_bytes = 10000;
  });
  const auto refused = [&](const Program& program, std::string_view mention) {
    check_unsupported([&] { device.compile(program).run({}); }, mention);
  };
  refused(one_kernel("", "16, 16", ""), "allows 128");
  refused(one_kernel("", "1, 1, 65", ""), "allows 64");
  refused(one_kernel("buffer a: write u32[]", "1", "shared s: u32[251]; s[0] = 1; a[] = s[0]"),
          "allows 1000");
  refused(one_kernel("buffer a: write u32[]; buffer b: write u32[]; buffer c: write u32[]", "1",
                     "a[] = 1; b[] = 1; c[] = 1"),
          "allows 2");
  refused(one_kernel("param n: u32 = 5; buffer a: write u32[] = 0", "1",
                     "while a[] < n { if a[] != 7 { for i in 0..n { a[] += 1 } } }"),
          "branches and loops, and this Vulkan device allows 2");
  refused(one_kernel("buffer a: write u8[4097] = 0", "1", "a[0] = 1"), "4096");
  check_unsupported([&] { device.zeros(u8, {10001}); }, "allows 10000");
}

TEST_CASE("a loop is never cut short in silence") {
  // Each leaves out[0] at n, from loops of about n trips in all.
  const std::array bodies = {
      "var c = 0; for i in 0..n { c += one[] }; out[local_index] = c",
      "var c = 0; while c != n { c += one[] }; out[local_index] = c",
      "var c = 0; for i in 0..n / 100 { for j in 0..n { c += one[]; if j == 99 { break } } }; "
      "out[local_index] = c",
      "var c = 0; for i in 0..n / 2 { c += one[] }; for i in 0..n / 2 { c += one[] }; out[local_index] = c",
      "var c = 0; for i in 0..n { c += one[]; barrier }; out[local_index] = c",
      "var c = 0; for i in 0..(local_index == 0 ? n : 1) { c += one[] }; barrier; for i in 0..2 * one[] { "
      "barrier }; out[local_index] = c",
      "var c = 0; for i in 0..n { c += one[] }; assert c == n, \"cut\"; if local_index > 0 { return }; "
      "out[0] = c",
  };
  for (const char* body : bodies) {
    const Executable executable = device("vulkan").compile(
        one_kernel("param n: u32; buffer one: read u32[]; buffer out: write u32[20] = 0", "20", body));
    const auto count = [&](int n) {
      return executable.run({{"n", n}, {"one", Tensor::of<std::uint32_t>({1}, {})}})["out"].get(0).to_int();
    };
    INFO(std::string(body));
    for (const int n : {65'600, 200'000}) {
      try {
        CHECK_EQ(count(n), n);
      } catch (const Error& error) {
        CHECK_EQ(error.code(), ErrorCode::unsupported);
        CHECK_NE(error.diagnostic().fix.find("newer lavapipe"), std::string::npos);
      }
    }
    CHECK_EQ(count(64'000), 64'000);
  }
}

TEST_CASE("of a driver that cannot be probed in full, only what Vulkan guarantees is promised") {
  const Numerics numerics = lesser([](Abilities& abilities) {
                              abilities.is_lavapipe = false;
                              abilities.profile.f32.preserve_subnormals = false;
                            }).numerics();
  CHECK_FALSE(numerics.fused_fma);
  CHECK_FALSE(numerics.keeps_subnormals);
  CHECK_FALSE(numerics.exact_division);
}

}  // namespace
}  // namespace kiln::test
