// An engine with a CUDA context, a stream, memory and a kernel of its own, and kiln as its guest. It calls
// the simulated driver itself. That ends the process if anything is destroyed twice, or is left in the
// context.

#include <dlfcn.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/cuda.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using Words = std::vector<std::uint32_t>;

/// Each argument must have the type that the driver's function takes.
template <class... Arguments>
void cu(const char* name, Arguments... arguments) {
  static void* const driver = (set_up_cuda(), dlopen("libcuda.so.1", RTLD_NOW));
  void* const function = dlsym(driver, name);
  REQUIRE_MESSAGE(function != nullptr, std::string(name));
  REQUIRE_MESSAGE(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0, std::string(name));
}

constexpr const char* add_ptx = R"(.version 7.0
  .target sm_75
  .address_size 64
  .visible .entry add(.param .u64 words, .param .u32 amount) {
    .reg .b32 %r<2>; .reg .b64 %rd<1>;
    ld.param.u64 %rd0, [words]; ld.param.u32 %r1, [amount];
    mov.u32 %r0, %tid.x; mad.wide.u32 %rd0, %r0, 4, %rd0;
    red.global.add.u32 [%rd0], %r1; ret;
  })";

/// It is on the third card, whose context is not the primary one. It has four words, which start as 1.
class Host {
 public:
  CUctx_st* context = nullptr;
  CUstream_st* stream = nullptr;

  Host() {
    int card = 0;
    cu("cuInit", 0U);
    cu("cuDeviceGet", &card, 2);
    cu("cuCtxCreate_v2", &context, 0U, card);
    cu("cuStreamCreate", &stream, 1U);
    cu("cuMemAlloc_v2", &words_, bytes);
    cu("cuMemsetD32Async", words_, 1U, bytes / 4, stream);
    cu("cuModuleLoadDataEx", &module_, add_ptx, 0U, nullptr, nullptr);
    cu("cuModuleGetFunction", &add_, module_, "add");
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  ~Host() {  // NOLINT(bugprone-exception-escape): a failure should end the test
    cu("cuStreamSynchronize", stream);
    cu("cuModuleUnload", module_);
    cu("cuMemFree_v2", words_);
    cu("cuStreamDestroy_v2", stream);
    cu("cuCtxPopCurrent_v2", &context);
    cu("cuCtxDestroy_v2", context);
  }

  ExternalMemory memory() const { return {std::bit_cast<void*>(words_), bytes}; }

  void add(std::uint32_t amount) {
    std::vector<void*> arguments = {&words_, &amount};
    cu("cuLaunchKernel", add_, 1U, 1U, 1U, 4U, 1U, 1U, 0U, stream, arguments.data(), nullptr);
  }

  Words read() const {
    Words words(4);
    cu("cuMemcpyDtoHAsync_v2", words.data(), words_, bytes, stream);
    cu("cuStreamSynchronize", stream);
    return words;
  }

 private:
  static constexpr std::size_t bytes = 16;
  std::uint64_t words_ = 0;
  void* module_ = nullptr;
  void* add_ = nullptr;
};

/// The host's own graph of what `work` queues.
class Captured {
 public:
  Captured(CUstream_st* stream, const std::function<void()>& work) : stream_(stream) {
    cu("cuStreamBeginCapture_v2", stream, 0);
    work();
    cu("cuStreamEndCapture", stream, &graph_);
    cu("cuGraphInstantiateWithFlags", &instance_, graph_, 0ULL);
  }
  Captured(const Captured&) = delete;
  Captured& operator=(const Captured&) = delete;

  ~Captured() {  // NOLINT(bugprone-exception-escape): a failure should end the test
    cu("cuGraphExecDestroy", instance_);
    cu("cuGraphDestroy", graph_);
  }

  void replay() const { cu("cuGraphLaunch", instance_, stream_); }

 private:
  CUstream_st* stream_;
  void* graph_ = nullptr;
  void* instance_ = nullptr;
};

/// Multiplies the host's middle two words by 1,024, in enough steps for kiln to make a graph of its own.
Launch doublings(const Device& card, const Host& host, int past = 0) {
  std::string text = "program doublings { param past: u32; buffer x: read_write u32[2]\n";
  for (int step = 0; step < 10; ++step)
    text += fmt::format("kernel k{} workgroup(2) groups(1) {{ x[local_index + past] *= 2 }}\n", step);
  return card.compile(parse(text + "}"))
      .bind({{"past", past}, {"x", card.borrow(host.memory(), u32, {2}, {}, 1)}});
}

/// After 2 is added, then kiln's launch, and then 5, so many times.
Words expected_after(int rounds) {
  Words words(4, 1);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < 4; ++i) words[i] = (words[i] + 2) * (i == 1 || i == 2 ? 1024 : 1) + 5;
  }
  return words;
}

TEST_CASE_FIXTURE(Host, "a launch runs between two of the host's, and kiln then leaves the host as it was") {
  const auto owner = std::make_shared<int>();
  {
    const Device card = adopt(CudaContext{context, stream, owner});
    CHECK(has(card.description(), "sm_80"));
    const Launch launch = doublings(card, *this);
    for (int round = 0; round < 3; ++round) {
      add(2);
      launch.start();
      add(5);
    }
    CHECK_EQ(read(), expected_after(3));
    CHECK_GT(owner.use_count(), 1);
  }
  CHECK_EQ(owner.use_count(), 1);
  CHECK_EQ(read(), expected_after(3));
}

TEST_CASE_FIXTURE(Host, "the host captures a launch between two of its own, and replays them") {
  const Launch launch = doublings(adopt(CudaContext{context, stream}), *this);
  const auto round = [&] {
    add(2);
    launch.start();
    add(5);
  };
  round();
  round();
  const Captured graph(stream, round);
  CHECK_EQ(read(), expected_after(2));
  graph.replay();
  graph.replay();
  CHECK_EQ(read(), expected_after(4));
}

TEST_CASE_FIXTURE(Host, "a fault in a replay is thrown by the next wait") {
  const Launch launch = doublings(adopt(CudaContext{context, stream}), *this, 1);
  const Captured graph(stream, [&] { launch.start(); });
  launch.wait();
  for (int run = 0; run < 2; ++run) {
    graph.replay();
    note_replayed(launch);
    CHECK_EQ(error_of([&] { launch.wait(); }).code, ErrorCode::out_of_bounds);
  }
}

TEST_CASE_FIXTURE(Host, "what cannot be captured is refused, and the capture goes on") {
  const Device card = adopt(CudaContext{context, stream});
  const Launch launch = doublings(card, *this);
  const Tensor words = card.borrow(memory(), u32, {4});
  const auto refuses = [](const auto& action) { CHECK(has(error_of(action).message, "is being captured")); };
  const Captured graph(stream, [&] {
    add(2);
    refuses([&] { card.zeros(u32, {1}); });
    refuses([&] { words.to_host(); });
    refuses([&] { words.copy_from(Tensor(u32, {4})); });
    refuses([&] {
      card.compile(
          parse("program p { buffer x: write u32[] = 0; kernel k workgroup(1) groups(1) { x[] = 1 } }"));
    });
    refuses([&] { launch.time_ms(); });
    launch.start();
    refuses([&] { launch.wait(); });
    add(5);
  });
  graph.replay();
  CHECK_EQ(read(), expected_after(1));
}

TEST_CASE_FIXTURE(Host, "a stream or memory of another context is refused") {
  const Host other;
  CHECK_EQ(error_of([&] { adopt(CudaContext{nullptr, stream}); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { adopt(CudaContext{context, other.stream}); }).code, ErrorCode::device_mismatch);
  CHECK_EQ(error_of([&] { Device::adopt({stream}, {.device = "2"}); }).code, ErrorCode::device_mismatch);
  const Device card = adopt(CudaContext{context});
  CHECK_EQ(error_of([&] { card.borrow(other.memory(), u32, {4}); }).code, ErrorCode::device_mismatch);
  CHECK_EQ(card.upload(Tensor::of<std::uint32_t>({7})).to_vector<std::uint32_t>(), Words{7});
}

}  // namespace
}  // namespace kiln::test
