// The caller's threads and scratch memory, and rebinding.

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <new>
#include <thread>

#include <doctest/doctest.h>
#include <kiln/evaluate.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tools/bench/large_programs.h"

namespace {

std::atomic<int> threads_started = 0;
thread_local int allocations = 0;

}  // namespace

// These take the place of the system's, for kiln too.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                              void* argument) noexcept {
  ++threads_started;
  return reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes,
                                                                                         run, argument);
}

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

namespace kiln::test {
namespace {

/// `tail` has no workgroups for up to 64 elements.
Program staged() {
  return parse(R"(program staged {
    param n: u32
    param gain: i32 = 1
    require n != 13, "unlucky"
    buffer x: read i32[n]
    buffer sums: scratch i32[n] = 7
    buffer y: write i32[n]
    buffer total: read_write i32[1]
    kernel head workgroup(64) groups(1) { if local_id.x < n { sums[local_id.x] += x[local_id.x] * gain } }
    kernel tail workgroup(64) groups(ceil_div(max(n, 64) - 64, 64)) {
      if global_id.x + 64 < n { sums[global_id.x + 64] -= x[global_id.x + 64] }
    }
    kernel reverse workgroup(64) groups(ceil_div(n, 64)) {
      if global_id.x < n { y[global_id.x] = sums[n - 1 - global_id.x] }
      if global_id.x == 0 { total[0] += 1 }
    }
  })");
}

Tensor input(std::int64_t n) { return random_tensor(i32, {n}, static_cast<std::uint64_t>(n)); }

Arguments on(const Device& device, std::int64_t n) {
  return {{"x", device.upload(input(n))}, {"total", device.zeros(i32, {1})}};
}

void check_runs(const Launch& launch, std::int64_t n, int gain = 1) {
  launch.start();
  const Tensor expected =
      evaluate(staged(), {{"x", input(n)}, {"gain", gain}, {"total", Tensor(i32, {1})}})["y"];
  CHECK_EQ(difference({{"y", launch.outputs()["y"].to_host()}}, {{"y", expected}}), "");
}

/// It runs the tasks backwards, one by one or each on a new thread, in a strange floating-point mode.
struct Pool final : ThreadPool {
  int size() const override { return 3; }
  void parallel_for(int count, const std::function<void(int)>& task) override {
    ++loops;
    widest = std::max(widest, count);
    const auto run = [&](int i) {
      std::fesetround(FE_UPWARD);
      task(i);
      std::fesetround(FE_TONEAREST);
    };
    std::vector<std::jthread> threads;
    while (count-- > 0) is_serial ? run(count) : void(threads.emplace_back(run, count));
  }

  bool is_serial = true;
  int loops = 0, widest = 0;
};

TEST_CASE("on the caller's pool, compiling and running start no thread") {
  // The second kernel is so long that LLVM needs a larger stack for it.
  const Program program = parse(R"(program thirds {
    param n: u32
    buffer x: read f32[n]; buffer y: write f32[n]; buffer z: write f32[1]
    kernel wide workgroup(64) groups(n / 64) {
      shared tile: f32[64]
      tile[local_id.x] = x[global_id.x] / 3
      barrier
      y[global_id.x] = tile[63 - local_id.x]
    }
    kernel long workgroup(1) groups(1) {
      var v = x[0]
      unroll for i in 0..1000 { v = v * 0.5 + x[1] }
      z[0] = v
    }
  })");
  const Arguments arguments = {{"x", random_tensor(f32, {1 << 19}, 1)}};
  const TensorMap expected = evaluate(program, arguments);
  const auto pool = std::make_shared<Pool>();
  const int before = threads_started;
  const Executable compiled = Device::open("cpu", {.thread_pool = pool}).compile(program);
  CHECK_GT(std::exchange(pool->loops, 0), 0);
  CHECK_EQ(difference(compiled.run(arguments), expected), "");
  CHECK_EQ(pool->loops, 1);
  CHECK_EQ(pool->widest, 3);
  CHECK_EQ(threads_started, before);

  pool->is_serial = false;
  CHECK_EQ(difference(compiled.run(arguments), expected), "");
  CHECK_EQ(threads_started, before + 3);

  pool->widest = 0;
  Device::open("cpu", {.threads = 2, .thread_pool = pool}).compile(program).run(arguments);
  CHECK_EQ(pool->widest, 2);
  CHECK_EQ(error_of([&] { Device::open("vulkan", {.thread_pool = pool}); }).code,
           ErrorCode::invalid_argument);
}

TEST_CASE("launches share the caller's scratch memory, and keep inside what they ask for") {
  for (const Device& device : devices()) {
    CAPTURE(device.name());
    const Executable compiled = device.compile(staged());
    CHECK_EQ(compiled.scratch_bytes({{"n", 100}}), 512);
    CHECK_EQ(compiled.scratch_bytes(on(device, 200)), 1024);
    const Tensor arena = device.upload(random_tensor(i32, {384}, 2));
    const std::vector<int> before = arena.to_vector<int>();
    const Tensor scratch = arena.slice(0, 64, 320);
    const Launch small = compiled.bind(on(device, 100), scratch);
    const Launch large = compiled.bind(on(device, 200), scratch);
    check_runs(small, 100);
    check_runs(large, 200);
    check_runs(small, 100);
    std::vector<int> after = arena.to_vector<int>();
    CHECK_EQ(after[64], input(100).to_vector<int>()[0] + 7);
    std::copy_n(before.begin() + 64, 256, after.begin() + 64);
    CHECK_EQ(after, before);

    CHECK(has(error_of([&] { large.rebind(on(device, 300)); }).message, "needs 1280 bytes"));
    check_runs(large, 200);
    large.rebind(on(device, 300), arena);
    check_runs(large, 300);
  }
}

TEST_CASE("scratch memory that will not do is refused") {
  const Executable compiled = device("cpu").compile(staged());
  Tensor arena(i32, {512});
  const auto refusal = [&](const Tensor& scratch) {
    return error_of([&] {
             compiled.bind({{"x", arena.slice(0, 448, 512)}, {"total", Tensor(i32, {1})}}, scratch);
           })
        .message;
  };
  CHECK(has(refusal(arena.slice(0, 0, 63)), "needs 256 bytes"));
  CHECK(has(refusal(arena.slice(0, 1, 200)), "misaligned"));
  CHECK(has(refusal(arena.slice(0, 0, 400, 2)), "not contiguous"));
  CHECK(has(refusal(arena.slice(0, 400, 512)), "shares memory with `x`"));
  CHECK(has(refusal(Tensor::borrow({static_cast<const void*>(arena.bytes().data()), 256}, u8, {256})),
            "read-only"));
  CHECK(has(refusal(device(some_gpu()).zeros(u8, {256})), "runs on the cpu"));
  CHECK_EQ(error_of([&] { compiled.scratch_bytes({}); }).code, ErrorCode::missing_argument);
}

TEST_CASE("a launch that is rebound runs as a new one would") {
  for (const Device& device : devices()) {
    CAPTURE(device.name());
    const Launch launch = device.compile(staged()).bind(on(device, 5));
    for (const std::int64_t n : {300, 64, 0, 1000, 65}) {
      launch.start();  // It may still be queued.
      launch.rebind({{"x", device.upload(input(n))}});
      check_runs(launch, n);
    }
    CHECK_EQ(launch.outputs()["total"].to_vector<int>()[0], 8);
    launch.rebind({{"gain", 3}});
    check_runs(launch, 65, 3);
    const Tensor mine = device.zeros(i32, {9});
    launch.rebind({{"x", device.upload(input(9))}, {"y", mine}});
    check_runs(launch, 9, 3);
    CHECK_EQ(mine.to_vector<int>(), launch.outputs()["y"].to_vector<int>());
    CHECK_EQ(launch.profile().steps().size(), 3);
  }
}

TEST_CASE("a rebind that is refused changes nothing, and one that is not lets go of the old tensor") {
  Tensor x = input(20);
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> held = owner;
  const Launch launch = device("cpu")
                            .compile(staged(), {.fixed = {{"gain", 2}}})
                            .bind({{"x", Tensor::borrow(x.bytes().data(), i32, {20}, std::move(owner))},
                                   {"total", Tensor(i32, {1})}});
  const auto refusal = [&](const Arguments& changes) {
    const ErrorCode code = error_of([&] { launch.rebind(changes); }).code;
    launch.rebind({});
    check_runs(launch, 20, 2);
    return code;
  };
  CHECK_EQ(refusal({{"x", input(13)}}), ErrorCode::requirement_failed);
  CHECK_EQ(refusal({{"n", 21}}), ErrorCode::shape_mismatch);
  CHECK_EQ(refusal({{"x", input(5)}, {"z", 1}}), ErrorCode::unknown_name);
  CHECK_EQ(refusal({{"y", x}}), ErrorCode::aliasing);
  CHECK_EQ(refusal({{"gain", 3}}), ErrorCode::invalid_argument);
  CHECK_FALSE(held.expired());
  launch.rebind({{"x", input(4)}});
  CHECK(held.expired());
}

TEST_CASE("a fault outlasts a rebind") {
  const Program program = parse(R"(program p {
    param i: u32; buffer y: write u32[4]
    kernel main workgroup(1) groups(1) { y[i] = 1 }
  })");
  for (const Device& device : devices()) {
    const Launch launch = device.compile(program).bind({{"i", 4}});
    launch.start();
    launch.rebind({{"i", 3}});
    CHECK_EQ(error_of([&] { launch.wait(); }).code, ErrorCode::out_of_bounds);
    launch.start();
    CHECK_EQ(launch.outputs()["y"].to_vector<std::uint32_t>()[3], 1);
  }
}

TEST_CASE("rebinding a model of 30 layers allocates nothing, until its scratch memory is too small") {
  if (is_left_out("cpu")) return;
  const Program model = bench::transformer(30, false, device("cpu").target());
  const Arguments all = bench::transformer_inputs(model, 40, true);
  const Launch launch = device("cpu").compile(model).bind(all);
  const auto allocations_for = [&](const Arguments& changes) {
    const int before = allocations;
    launch.rebind(changes);
    return allocations - before;
  };
  for (const std::int64_t tokens : {1, 40, 0, 17}) {
    CHECK_EQ(allocations_for(bench::transformer_inputs(model, tokens, false)), 0);
    CHECK_EQ(launch.outputs()["logits"].shape(), Shape{tokens, 49152});
  }
  CHECK_EQ(allocations_for(all), 0);
  CHECK_GT(allocations_for(bench::transformer_inputs(model, 41, false)), 0);
}

}  // namespace
}  // namespace kiln::test
