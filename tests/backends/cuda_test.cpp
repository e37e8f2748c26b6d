// What is particular to the CUDA device, on simulated cards and drivers of several ages. The stand-in ends
// the process if anything leaks, or is released while it is in use.

#include <cstdlib>
#include <filesystem>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "backends/ptx/cuda/card.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/folder.h"

namespace kiln::test {
namespace {

/// An environment variable, for as long as this lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    set_up_cuda();
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { unsetenv(name_); }

 private:
  const char* name_;
};

Device open_card(const std::string& which = "") {
  set_up_cuda();
  return Device::open("cuda", {.device = which});
}

/// Reverses `words` numbers through shared memory.
Program reversal(int words) {
  return parse(fmt::format(R"(program reversal {{
    const n = {}
    param past: u32 = 0
    buffer out: write u32[n] = 1
    kernel main workgroup(96) groups(1) {{
      shared flag: u8[3]
      shared t: u32[n]
      if local_index == 0 {{ flag[past] = 2 }}
      for i in local_index..n step 96 {{ t[i] = i }}
      barrier
      for i in local_index..n step 96 {{ out[i + past] = t[n - 1 - i] * u32(flag[past]) }}
    }}
  }})",
                           words));
}

TEST_CASE("the cards that are new enough are listed, and any may be chosen") {
  const Setting cards("KILN_SIMULATED_CARDS", "61,86,75");
  CHECK_EQ(Device::list("cuda"),
           std::vector<std::string>{"simulated GPU (sm_86, CUDA 13.0)", "simulated GPU (sm_75, CUDA 13.0)"});
  CHECK(has(open_card().description(), "sm_86"));
  CHECK(has(open_card("1").description(), "sm_75"));
  CHECK(has(open_card("SM_75").description(), "sm_75"));
  CHECK_EQ(error_of([] { open_card("2"); }).code, ErrorCode::unavailable);
}

TEST_CASE("no card, an old card or an old driver leaves the back end absent") {
  for (const auto& [name, value] : {std::pair{"CUDA_VISIBLE_DEVICES", ""},
                                    {"KILN_SIMULATED_CARDS", "70"},
                                    {"KILN_SIMULATED_DRIVER", "10020"},
                                    {"KILN_SIMULATED_FAILURE", "cuInit=34"}}) {
    const Setting setting(name, value);
    CHECK_EQ(error_of([] { open_card(); }).code, ErrorCode::unavailable);
    CHECK(Device::list("cuda").empty());
  }
}

TEST_CASE("the PTX is the newest that both the card and the driver take") {
  struct Machine {
    const char* card;
    const char* driver;
    const char* architecture;
  };
  for (const Machine& machine : {Machine{"75", "13000", "sm_75"},
                                 {"86", "11000", "sm_80"},
                                 {"89", "11070", "sm_87"},
                                 {"90", "11080", "sm_90"},
                                 {"100", "12060", "sm_90"},
                                 {"120", "12080", "sm_120"},
                                 {"121", "12080", "sm_120"},
                                 {"150", "14020", "sm_121"}}) {
    const Setting card("KILN_SIMULATED_CARDS", machine.card);
    const Setting driver("KILN_SIMULATED_DRIVER", machine.driver);
    CHECK_EQ(std::string(cuda::usable_cards({}).front().architecture("").name), machine.architecture);
    CHECK_EQ(open_card().compile(reversal(100)).run({})["out"].get(0).to_int(), 198);
  }
  const Device card = open_card("sm_80");
  CHECK_EQ(card.compile(reversal(100), {.arch = "sm_75"}).run({})["out"].get(0).to_int(), 198);
  CHECK_EQ(error_of([&] { card.compile(reversal(1), {.arch = "sm_90"}); }).code, ErrorCode::unsupported);
  CHECK_EQ(error_of([&] { card.compile(reversal(1), {.arch = "haswell"}); }).code, ErrorCode::usage);
}

TEST_CASE("shared memory goes past 48 KiB, up to the card's own limit") {
  for (const int words : {12284, 12285, 227 * 256 - 4})
    CHECK_EQ(open_card("sm_90").compile(reversal(words)).run({})["out"].get(1).to_int(), 2 * (words - 2));
  const Diagnostic refusal =
      error_of([] { open_card("sm_120").compile(reversal(30000), {.arch = "sm_90"}); });
  CHECK_EQ(refusal.code, ErrorCode::unsupported);
  CHECK(has(refusal.message, "(sm_120, CUDA 13.0) allows 101376"));
}

TEST_CASE("a product is compiled for the card's own shared memory, and by warpgroups where it has them") {
  const Program program = parse(R"(program p {
    buffer x: read f16[128, 192]
    buffer y: write f32[128, 128]
    kernel main workgroup(256) groups(1) {
      shared a: f16[128, 192]
      parallel for i in 0..128, j in 0..192 { a[i, j] = x[i, j] }
      barrier
      tile sums: f32[128, 128] = 0
      tile_product(sums, a, transpose(a))
      parallel for i in 0..128, j in 0..128 { y[i, j] = sums[i, j] }
    }
  })");
  const Tensor x = Tensor::of(std::vector(std::size_t{128} * 192, 0.5F), {128, 192}).cast(f16);
  for (const auto& [card, driver, arch, instruction] :
       {std::array{"90", "13000", "", "wgmma"},
        {"90", "13000", "cuda,sm=90,shared=65536,-warpgroups", "mma.sync"},
        {"90", "11080", "", "mma.sync"},
        {"80", "13000", "", "mma.sync"},
        {"100", "13000", "cuda,sm=90,shared=65536", "mma.sync"}}) {
    INFO(fmt::format("sm_{}, driver {}, arch `{}`", card, driver, arch));
    const Setting cards("KILN_SIMULATED_CARDS", card), version("KILN_SIMULATED_DRIVER", driver);
    const Folder folder;
    const Executable compiled = open_card().compile(program, {.arch = arch, .cache = {folder.path("cache")}});
    CHECK_EQ(compiled.run({{"x", x}})["y"].to_vector<float>(), std::vector(std::size_t{128} * 128, 48.0F));
    std::string ptx;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path("cache")))
      ptx += entry.is_regular_file() ? contents_of(entry.path()) : "";
    CHECK(has(ptx, instruction));
    CHECK(has(ptx, "cp.async"));
  }
}

TEST_CASE("a buffer of any width is filled to its last element, and no further") {
  const Device card = open_card();
  for (const DType type : {u8, i16, f32, i64, f64}) {
    const Executable fill = card.compile(parse(fmt::format(
        "program p {{ param n: u32; buffer out: write {}[n] = 77; kernel k workgroup(1) groups(0) {{}} }}",
        name_of(type))));
    for (const int n : {1, 2, 7, 33}) {
      const Tensor all = card.zeros(type, {n + 2});
      fill.bind({{"out", all.slice(0, 1, n + 1)}}).start();
      std::vector<int> expected(n + 2, 77);
      expected.front() = expected.back() = 0;
      CHECK_EQ(all.cast(i32).to_vector<int>(), expected);
    }
  }
}

TEST_CASE("a buffer of more than 4 GiB is indexed in 64 bits") {
  const Device card = open_card();
  const Program program = parse(R"(program far {
    param n: u32
    buffer x: read_write u64[n]
    kernel main workgroup(2) groups(1) { x[n - 1 - local_index] += u64(7 + local_index) }
  })");
  constexpr std::int64_t count = (std::int64_t{1} << 29) + 3;
  const Tensor x = card.zeros(u64, {count});
  card.compile(program).bind({{"x", x}}).start();
  CHECK_EQ(x.slice(0, count - 3, count).to_vector<std::uint64_t>(), std::vector<std::uint64_t>{0, 8, 7});
  CHECK_EQ(x.slice(0, 0, 3).to_vector<std::uint64_t>(), std::vector<std::uint64_t>{0, 0, 0});
  CHECK_EQ(error_of([&] { card.zeros(f64, {std::int64_t{1} << 31}); }).code, ErrorCode::out_of_memory);
}

TEST_CASE("a grid may be too large along two axes at once, but not beyond all use") {
  const Executable idle =
      open_card().compile(parse("program p { param n: u32; buffer out: write u32[] = 0; kernel k "
                                "workgroup(1) groups(1, n, n) { out[] = 1 } }"));
  CHECK_NOTHROW(idle.bind({{"n", 70000}}));
  CHECK_EQ(error_of([&] { idle.bind({{"n", 4'000'000'000U}}); }).code, ErrorCode::unsupported);
}

TEST_CASE("two cards may be used in turn, and a run is timed by events") {
  const Launch first = open_card("0").compile(reversal(500)).bind({});
  const Launch second = open_card("1").compile(reversal(300)).bind({{"past", 1}});
  second.start();
  CHECK_GT(first.time_ms(), 0);
  CHECK_EQ(first.outputs()["out"].to_vector<std::uint32_t>()[0], 998);
  CHECK_EQ(error_of([&] { second.wait(); }).code, ErrorCode::out_of_bounds);
  CHECK_EQ(error_of([&] { second.time_ms(); }).code, ErrorCode::out_of_bounds);
}

/// Fills `total` with `first`. Each of `steps` kernels then triples it and adds its own number, for `n`
/// elements.
Program chain(int steps, const std::string& type = "u32", const std::string& first = "1") {
  std::string kernels;
  for (int step = 0; step < steps; ++step) {
    kernels += fmt::format(
        "kernel k{0} workgroup(1) groups(1, n) {{ "
        "total[group_id.y + past] = {1}(u64(total[group_id.y]) * 3 + {0}) }}\n",
        step, type);
  }
  return parse(
      fmt::format("program chain {{ param n: u32; param past: u32 = 0; buffer total: write {}[n] = {}\n{} }}",
                  type, first, kernels));
}

std::uint64_t chained(int steps, std::uint64_t total = 1) {
  for (int step = 0; step < steps; ++step) total = total * 3 + step;
  return total;
}

/// Whether it can start without the call that launches one kernel.
bool starts_as_graph(const Launch& launch) {
  const Setting setting("KILN_SIMULATED_FAILURE", "cuLaunchKernel=701");
  try {
    launch.start();
    return true;
  } catch (const Error& error) {
    CHECK_EQ(error.code(), ErrorCode::unsupported);
    return false;
  }
}

TEST_CASE("a launch of many steps is replayed as a graph from its second run on") {
  const Device card = open_card();
  const auto last_of = [](const Launch& launch) {
    return launch.outputs()["total"].cast(u64).to_vector<std::uint64_t>().back();
  };
  for (const DType type : {u8, u16, u32, u64}) {
    const int first = type == u64 ? 0 : 7;
    // The last grid is in two pieces.
    const Launch launch = card.compile(chain(9, std::string(name_of(type)), std::to_string(first)))
                              .bind({{"n", type == u64 ? 65537 : 3}});
    CHECK_FALSE(starts_as_graph(launch));
    CHECK(starts_as_graph(launch));
    CHECK(starts_as_graph(launch));
    CHECK_EQ(last_of(launch), chained(9, first) & UINT64_MAX >> (64 - 8 * size_of(type)));
  }
  const Launch timed = card.compile(chain(9)).bind({{"n", 1}});
  CHECK_GT(timed.time_ms(), 0);
  CHECK_GT(timed.time_ms(), 0);
  CHECK_NOTHROW(timed.profile());
  CHECK_EQ(last_of(timed), chained(9));

  for (const auto& [steps, type] : {std::pair{2, "u32"}, {9, "u64"}}) {
    const Launch plain = card.compile(chain(steps, type)).bind({{"n", 3}});
    plain.start();
    CHECK_FALSE(starts_as_graph(plain));
    plain.start();
    CHECK_EQ(last_of(plain), chained(steps));
  }
}

TEST_CASE("rebinding leaves queued runs as they were, and the graph is made anew") {
  const Device card = open_card();
  const Tensor first = card.zeros(u32, {2});
  const Tensor second = card.zeros(u32, {3});
  const Launch launch = card.compile(chain(9)).bind({{"total", first}});
  launch.start();
  CHECK(starts_as_graph(launch));
  launch.rebind({{"total", second}});
  CHECK_FALSE(starts_as_graph(launch));
  CHECK(starts_as_graph(launch));
  launch.rebind({{"total", second.slice(0, 0, 1)}});
  CHECK_FALSE(starts_as_graph(launch));  // It has only filled that element.
  const auto total = static_cast<std::uint32_t>(chained(9));
  CHECK_EQ(first.to_vector<std::uint32_t>(), std::vector{total, total});
  CHECK_EQ(second.to_vector<std::uint32_t>(), std::vector{1U, total, total});
}

TEST_CASE("a replayed launch reports its faults, and a failure to make its graph leaks nothing") {
  const Executable compiled = open_card().compile(chain(9));
  const Launch stray = compiled.bind({{"n", 1}, {"past", 1}});
  for (int run = 0; run < 3; ++run) {
    stray.start();
    CHECK_EQ(error_of([&] { stray.wait(); }).code, ErrorCode::out_of_bounds);
  }
  for (const char* call : {"cuGraphCreate", "cuGraphAddMemsetNode", "cuGraphAddKernelNode",
                           "cuGraphInstantiate_v2", "cuGraphLaunch"}) {
    CAPTURE(call);
    const Launch launch = compiled.bind({{"n", 1}});
    launch.start();
    {
      const Setting setting("KILN_SIMULATED_FAILURE", fmt::format("{}=2", call));
      CHECK_EQ(error_of([&] { launch.start(); }).code, ErrorCode::out_of_memory);
    }
    CHECK(starts_as_graph(launch));
    CHECK_EQ(launch.outputs()["total"].to_vector<std::uint32_t>()[0], chained(9));
  }
}

TEST_CASE("a stray access in unchecked code is reported, and the card is lost until it is opened anew") {
  {
    const Device card = open_card();
    const Executable stray = card.compile(reversal(8), {.unchecked = true});
    CHECK_EQ(error_of([&] { stray.run({{"past", 1}}); }).code, ErrorCode::out_of_bounds);
    CHECK_EQ(error_of([&] { stray.run({}); }).code, ErrorCode::out_of_bounds);
  }
  CHECK_EQ(open_card().compile(reversal(8)).run({})["out"].get(0).to_int(), 14);
}

TEST_CASE("whichever call fails, its code becomes a message and nothing leaks") {
  const auto failure = [](const std::string& call, int code) {
    CAPTURE(call);
    const Tensor source(u8, {1});
    const Setting setting("KILN_SIMULATED_FAILURE", fmt::format("{}={}", call, code));
    return error_of([&] {
      const Device own = open_card();
      own.upload(source);
      own.compile(reversal(13000)).bind({}).time_ms();
    });
  };
  for (const char* call :
       {"cuDriverGetVersion",  "cuDeviceGetCount",         "cuDeviceGet",          "cuDeviceGetAttribute",
        "cuDeviceGetName",     "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2",  "cuStreamCreate",
        "cuMemAlloc_v2",       "cuMemsetD8Async",          "cuMemcpyHtoDAsync_v2", "cuModuleLoadDataEx",
        "cuModuleGetFunction", "cuFuncSetAttribute",       "cuEventCreate",        "cuEventRecord",
        "cuMemsetD32Async",    "cuLaunchKernel",           "cuEventElapsedTime",   "cuMemcpyDtoHAsync_v2"}) {
    const Diagnostic report = failure(call, 2);
    CHECK_EQ(report.code, ErrorCode::out_of_memory);
    CHECK(has(report.message, "(CUDA_ERROR_OUT_OF_MEMORY)"));
  }
  CHECK_EQ(failure("cuModuleLoadDataEx", 222).code, ErrorCode::unsupported);
  CHECK_EQ(failure("cuModuleLoadDataEx", 218).code, ErrorCode::internal);
  CHECK_EQ(failure("cuLaunchKernel", 701).code, ErrorCode::unsupported);
  const Diagnostic unknown = failure("cuLaunchKernel", 12345);
  CHECK_EQ(unknown.code, ErrorCode::unavailable);
  CHECK_EQ(unknown.message, "CUDA could not launch a kernel: error 12345");
}

}  // namespace
}  // namespace kiln::test
