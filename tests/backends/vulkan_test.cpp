// What is particular to Vulkan: lesser devices, their limits, and drivers that cut loops short.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <random>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "backends/spirv/vulkan/api.h"
#include "backends/spirv/vulkan/capabilities.h"
#include "ir/launch/schedule.h"
#include "ir/runtime/binding.h"
#include "tests/backends/programs.h"
#include "tests/backends/vulkan_card.h"
#include "tests/support/devices.h"
#include "tests/support/folder.h"

namespace kiln::test {
namespace {

using vulkan::Capabilities;

Device lesser(const std::function<void(Capabilities&)>& restrict) {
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
  const Device device = lesser([](Capabilities& capabilities) {
    capabilities.unified_memory = false;
    capabilities.max_groups = {2, 1, 2};
    capabilities.features.erase(spirv::Feature::buffer_float_add);
    capabilities.features.erase(spirv::Feature::shared_float_add);
    capabilities.profile.buffer_float_add = capabilities.profile.shared_float_add = false;
    capabilities.profile.push_bytes = sizeof(spirv::LaunchHeader);
    capabilities.binding_alignment = 512;
  });
  for (const Case& each : all_cases()) {
    const Program program = parse(each.text);
    INFO(program.name());
    CHECK_EQ(difference(device.compile(program).run(each.arguments), evaluate(program, each.arguments)), "");
  }
}

Program one_kernel(std::string_view declarations, std::string_view workgroup, std::string_view body) {
  return parse(fmt::format("program p {{\n{}\nkernel main workgroup({}) groups(1) {{\n{}\n}}\n}}",
                           declarations, workgroup, body));
}

TEST_CASE("a missing feature is refused by name, and only if the program needs it") {
  const Device device = lesser([](Capabilities& capabilities) {
    capabilities.features = {spirv::Feature::specials32};
    capabilities.profile.buffer_float_add = capabilities.profile.shared_float_add = false;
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
  const Device careless =
      lesser([](Capabilities& capabilities) { capabilities.features.erase(spirv::Feature::specials32); });
  check_unsupported([&] { careless.compile(rounds); }, "shaderSignedZeroInfNanPreserveFloat32");
}

TEST_CASE("a limit is refused with the device's figure") {
  const Device device = lesser([](Capabilities& capabilities) {
    capabilities.max_invocations = 128;
    capabilities.max_workgroup[2] = 64;
    capabilities.max_shared_bytes = 1000;
    capabilities.max_bindings = 2;
    capabilities.max_nesting = 2;
    capabilities.max_binding_bytes = 4096;
    capabilities.max_allocation_bytes = 10000;
  });
  const auto refused = [&](const Program& program, std::string_view mention) {
    check_unsupported([&] { device.compile(program).run({}); }, mention);
  };
  refused(one_kernel("", "16, 16", ""), "allows 128");
  refused(one_kernel("", "1, 1, 65", ""), "allows 64");
  refused(one_kernel("buffer a: write u32[]", "1", "shared s: u32[251]; s[0] = 1; a[] = s[0]"),
          "allows 1000");
  refused(one_kernel("buffer a: write u32[]", "1",
                     "shared b: u8[1]; shared s: u32[249]; shared c: u8[1]; s[0] = 1; b[0] = 1; c[0] = 1; "
                     "barrier; a[] = s[0] + u32(b[0]) + u32(c[0])"),
          "needs 1004 bytes");
  refused(one_kernel("buffer a: write u32[]; buffer b: write u32[]; buffer c: write u32[]", "1",
                     "a[] = 1; b[] = 1; c[] = 1"),
          "allows 2");
  refused(one_kernel("param n: u32 = 5; buffer a: write u32[] = 0", "1",
                     "while a[] < n { if a[] != 7 { for i in 0..n { a[] += 1 } } }"),
          "branches and loops, and this Vulkan device allows 2");
  refused(one_kernel("buffer a: write u8[4097] = 0", "1", "a[0] = 1"), "4096");
  CHECK_EQ(device.max_buffer_bytes(), 4096);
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

// Lavapipe 22.3 aborted on these, but only when it wrote code for AVX2.
TEST_CASE("a 64-bit comparison may choose between values after a barrier") {
  for (const char* condition : {"wide > 3", "f64(real) > 3.1"}) {
    check_everywhere(parse(fmt::format(R"(program p {{
      param blocks: u32 = 3; param real: f32 = 169; param wide: u64 = 4
      let total = blocks * 42
      buffer other: write u32[total] = 0
      buffer out: write i64[total, 2] = 3
      kernel k workgroup(7, 2, 3) groups(blocks) {{
        let me = ((group_id.z * num_groups.y + group_id.y) * num_groups.x + group_id.x) * 42 + local_index
        shared c: f32[3]
        for i in local_index..3 step 42 {{ c[i] = 5 }}
        barrier
        out[me, 0] = i64(1 < real ? 1 : ({} ? num_groups.x : global_id.z))
        other[me] = 0
      }}
    }})",
                                       condition)),
                     {});
  }
}

TEST_CASE("of a driver that cannot be probed in full, only what Vulkan guarantees is promised") {
  const Numerics numerics = lesser([](Capabilities& capabilities) {
                              capabilities.is_lavapipe = false;
                              capabilities.profile.f32.preserve_subnormals = {};
                            }).numerics();
  CHECK_EQ(numerics.fused_fma, device("vulkan").numerics().fused_fma);
  CHECK_FALSE(numerics.keeps_subnormals);
  CHECK_FALSE(numerics.exact_division);
}

TEST_CASE("a child of fork is refused the parent's device, and does not hang") {
  const Device parent = Device::open("vulkan");
  const Executable executable = parent.compile(one_kernel("buffer a: write u32[]", "1", "a[] = 7"));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    try {
      executable.run({});
    } catch (const Error& error) {
      _exit(error.code() == ErrorCode::unavailable && has(error.what(), "fork") ? 0 : 1);
    }
    _exit(2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK_EQ(status, 0);
  CHECK_EQ(executable.run({})["a"].get(0), Scalar(7U));
}

TEST_CASE("devices share one instance, and results have their names") {
  CHECK(vulkan::Instance::shared() == vulkan::Instance::shared());
  CHECK(has(vulkan::name_of(VK_ERROR_FRAGMENTED_POOL), "FRAGMENTED_POOL"));
  CHECK(has(vulkan::name_of(VK_ERROR_INVALID_EXTERNAL_HANDLE), "INVALID_EXTERNAL_HANDLE"));
}

TEST_CASE("bytes past 2 GiB, which a signed index cannot reach, are refused") {
  const Device device = lesser([](Capabilities& capabilities) {
    capabilities.max_binding_bytes = capabilities.max_allocation_bytes = 0xffff'ffff;
  });
  const Program program = one_kernel("buffer a: write u8[2147483649] = 0", "1", "a[2147483648] = 1");
  CHECK(has(error_of([&] { device.compile(program).run({}); }).message, "2147483648"));
}

/// Sets an environment variable for as long as it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// While this lives the Vulkan devices are lavapipe and the card of vulkan_card.h, which the loader finds in
/// that order.
class WithCard {
 public:
  WithCard() { card = {.storage_buffers = 32}; }
  WithCard(const WithCard&) = delete;
  WithCard& operator=(const WithCard&) = delete;
  ~WithCard() { CHECK_EQ(card.allocations, 0); }

  Card& card = load();

  const Program count = one_kernel("param past: u32 = 0; buffer a: read_write u32[1]", "1", "a[past] += 1");

 private:
  static Card& load() {
    device("vulkan");  // Loads whichever lavapipe the tests are run on.
    void* library = dlopen(KILN_VULKAN_CARD, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library != nullptr);
    return *static_cast<Card*>(dlsym(library, "kiln_card"));
  }

  std::string manifest(const std::string& name, std::string_view library) const {
    return folder_.write(
        name,
        fmt::format(
            R"({{"file_format_version": "1.0.0", "ICD": {{"api_version": "1.3.0", "library_path": "{}"}}}})",
            library));
  }

  Folder folder_;
  Variable drivers_{"VK_DRIVER_FILES", manifest("lavapipe.json", "libvulkan_lvp.so") + ":" +
                                           manifest("card.json", KILN_VULKAN_CARD)};
  Variable loader_order_{"VK_LOADER_DISABLE_SELECT", "1"};
  Variable mesa_order_{"NODEVICE_SELECT", "1"};
};

TEST_CASE_FIXTURE(WithCard, "the default device is a GPU, and another is chosen by its number or name") {
  const std::vector<std::string> devices = Device::list("vulkan");
  REQUIRE_EQ(devices.size(), 2);
  CHECK(devices[0].starts_with("Stand-in Card"));
  CHECK(devices[1].starts_with("llvmpipe"));
  for (const auto& [wanted, index] : {std::pair{"", 0}, {"4090", 0}, {"1", 1}, {"LLVMpipe", 1}})
    CHECK_EQ(Device::open("vulkan", {.device = wanted}).description(), devices[index]);
  CHECK_EQ(error_of([] { Device::open("vulkan", {.device = "2"}); }).code, ErrorCode::unavailable);
}

TEST_CASE_FIXTURE(WithCard,
                  "a card with the least limits, and memory that is not coherent, runs everything") {
  const Device device = Device::open("vulkan");
  for (const Case& each : all_cases()) {
    const Program program = parse(each.text);
    INFO(program.name());
    CHECK_EQ(difference(device.compile(program).run(each.arguments), evaluate(program, each.arguments)), "");
  }
}

TEST_CASE_FIXTURE(WithCard, "a card that binds four buffers can be probed") {
  card.storage_buffers = 4;
  CHECK_EQ(Device::open("vulkan").numerics().fused_fma, device("vulkan").numerics().fused_fma);
}

TEST_CASE_FIXTURE(WithCard, "a tensor larger than the staging buffer goes to a card and back") {
  card.is_integrated = true;  // Without memory that is fit to share, it is staged all the same.
  const Tensor bytes(u8, {(17 << 20) + 3});
  for (std::size_t i = 0; i < bytes.size(); i += 4099) bytes.set(i, static_cast<std::uint8_t>(i));
  const Tensor back = Device::open("vulkan").upload(bytes).slice(0, 1, bytes.shape()[0]).to_host();
  CHECK(std::ranges::equal(back.bytes(), bytes.bytes().subspan(1)));
}

TEST_CASE_FIXTURE(WithCard, "a card reports each launch's own fault, once") {
  const Device device = Device::open("vulkan");
  const Executable executable = device.compile(count);
  const Tensor a = device.zeros(u32, {1});
  const Launch good = executable.bind({{"a", a}});
  const Launch bad = executable.bind({{"a", a}, {"past", 1}});
  for (int i = 0; i < 2; ++i) {
    bad.start();
    CHECK_EQ(error_of([&] { bad.wait(); }).code, ErrorCode::out_of_bounds);
    CHECK_EQ(error_of([&] { bad.time_ms(); }).code, ErrorCode::out_of_bounds);
    good.start();
    CHECK_GT(good.time_ms(), 0);
  }
  CHECK_EQ(a.to_vector<std::uint32_t>()[0], 4);
}

TEST_CASE_FIXTURE(WithCard, "a long launch is many submissions, and a short one is one") {
  const Device device = lesser([](Capabilities& capabilities) {
    capabilities.submission_work = 1e6;
    capabilities.profile.bugs.has_loop_budget = false;  // The loop that watches for it would count as long.
    capabilities.busy_invocations = 64;
  });
  const Program program = parse(R"(program p {
    param trips: u32
    buffer a: read_write u32[4096]
    kernel first workgroup(64) groups(64) { for j in 0..trips { a[global_id.x] = a[global_id.x] * 3 + j } }
    kernel second workgroup(64) groups(8, 8) { a[global_id.y * 512 + global_id.x] += 1 }
  })");
  for (const int trips : {1, 1000}) {
    const Tensor initial = random_tensor(u32, {4096}, 1), a = device.upload(initial);
    const Launch launch = device.compile(program).bind({{"trips", trips}, {"a", a}});
    launch.wait();
    const int before = card.waiting;
    launch.start();
    CHECK((trips == 1 ? card.waiting == before + 1 : card.waiting > before + 10));
    launch.wait();
    CHECK_EQ(difference({{"a", a.to_host()}}, evaluate(program, {{"trips", trips}, {"a", initial}})), "");
  }
}

TEST_CASE_FIXTURE(WithCard, "a job does not wait for work that was queued after it") {
  const std::shared_ptr<detail::Driver> driver = vulkan::open_driver({});
  const std::unique_ptr<detail::Code> code = driver->compile(ir::module_of(count), {});
  const ir::SymbolicSchedule schedule(ir::module_of(count), code->plan());
  const ir::Binding binding = ir::bind_arguments(schedule.sizing, {{"a", Tensor(u32, {1})}});
  const auto job = [&] {
    return code->prepare(schedule.evaluate(binding.sizes),
                         std::array{detail::Region{driver->allocate(4), 0, 4}});
  };
  std::unique_ptr<detail::Job> first = job();
  const std::unique_ptr<detail::Job> second = job();
  first->start();
  second->start();
  CHECK_EQ(first->wait(), 0);
  first.reset();
  CHECK_EQ(card.waiting, 1);
  CHECK_EQ(second->wait(), 0);
  CHECK_EQ(card.waiting, 0);
}

TEST_CASE_FIXTURE(WithCard, "tensors outnumber a card's allocations, never overlap, and start as zeros") {
  const Variable quick("KILN_VULKAN_VALIDATE", "0");
  const Device device = Device::open("vulkan");
  std::vector<Tensor> small;
  while (small.size() < 4200) small.push_back(device.zeros(u8, {3}));
  CHECK_EQ(card.allocations, 1);

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same on every run.
  std::vector<std::pair<Tensor, std::uint8_t>> live;
  const auto holds = [](const Tensor& tensor, std::uint8_t value) {
    return tensor.to_vector<std::uint8_t>() == std::vector<std::uint8_t>(tensor.size(), value);
  };
  for (int round = 1; round < 250; ++round) {
    const std::size_t bytes = random() % (std::size_t{2} << random() % 20);
    const auto value = static_cast<std::uint8_t>(round);
    live.emplace_back(device.zeros(u8, {static_cast<std::int64_t>(bytes)}), value);
    CHECK(holds(live.back().first, 0));
    live.back().first.copy_from(Tensor::of(std::vector(bytes, value)));
    if (random() % 3 != 0) live.erase(live.begin() + static_cast<std::ptrdiff_t>(random() % live.size()));
  }
  for (const auto& [tensor, value] : live) CHECK(holds(tensor, value));
  live.clear();
  small.clear();
  CHECK_LE(card.allocations, 2);
}

TEST_CASE_FIXTURE(WithCard, "a card that is full says so, and has room again once tensors are released") {
  const Device device = Device::open("vulkan");
  constexpr auto most = static_cast<std::int64_t>(card_memory_bytes);
  check_unsupported([&] { device.zeros(u8, {most + 1}); }, std::to_string(most));
  {
    const Tensor large = device.zeros(u8, {most / 3 * 2});
    CHECK_EQ(error_of([&] { device.zeros(u8, {most / 2}); }).code, ErrorCode::out_of_memory);
  }
  device.zeros(u8, {1});  // What it is a part of must not stand in the way.
  CHECK_EQ(device.zeros(u8, {most}).size(), most);
}

TEST_CASE_FIXTURE(WithCard, "wherever a card is lost, that is the error from then on, and it opens again") {
  // The layer does not know that a lost device's work is over.
  const Variable unvalidated("KILN_VULKAN_VALIDATE", "0");
  int losses = 0;
  for (bool finished = false; !finished;) {
    const Device device = Device::open("vulkan");
    const Executable executable = device.compile(count);
    card.calls_until_lost = losses + 1;
    try {
      const Launch launch = executable.bind({{"a", device.upload(Tensor::of({7U}))}});
      launch.start();
      launch.time_ms();
      CHECK_EQ(launch.outputs()["a"].to_vector<std::uint32_t>()[0], 9);
      finished = true;
    } catch (const Error& error) {
      ++losses;
      CHECK_EQ(error.code(), ErrorCode::unavailable);
      const std::string again = error_of([&] { executable.run({{"a", Tensor::of({7U})}}); }).message;
      CHECK(again.ends_with("the device was lost (VK_ERROR_DEVICE_LOST)"));
    }
    card.calls_until_lost = 0;
  }
  CHECK_GE(losses, 8);
}

}  // namespace
}  // namespace kiln::test
