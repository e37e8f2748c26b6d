// Memory and streams that are the caller's.

#include <bit>

#include <doctest/doctest.h>
#include <kiln/evaluate.h>

#include "backends/ptx/cuda/memory.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

using Floats = std::vector<float>;

Program accumulate() {
  return parse(R"(program accumulate {
    param n: u32; param step: u32; param length: u32
    buffer memory: read f32[length]
    view x: f32[n] of memory strides(step)
    buffer y: read_write f32[n]
    kernel main workgroup(1) groups(n) { y[group_id.x] += x[group_id.x] }
  })");
}

TEST_CASE("a window on borrowed memory has the strides and the offset that it is given") {
  Floats mine = {0, 1, 2, 3, 4, 5, 6};
  const ExternalMemory memory(mine.data(), 28);
  CHECK_EQ(Tensor::borrow(memory, f32, {2, 3}, {1, 2}, 1).to_vector<float>(), Floats{1, 3, 5, 2, 4, 6});
  const Tensor y = device("cpu").borrow(memory, f32, {2});
  device("cpu")
      .compile(accumulate())
      .bind({{"x", Tensor::borrow(memory, f32, {2}, {3}, 3)}, {"y", y}})
      .start();
  CHECK_EQ(mine, Floats{3, 7, 2, 3, 4, 5, 6});
  CHECK_EQ(Tensor::borrow(ExternalMemory(static_cast<void*>(nullptr), 0), f32, {0, 3}).to_host().size(), 0);

  const auto refuses = [&](const Shape& shape, const Shape& strides, std::int64_t offset) {
    CHECK_EQ(error_of([&] { Tensor::borrow(memory, f32, shape, strides, offset); }).code,
             ErrorCode::invalid_argument);
  };
  refuses({8}, {}, 0);
  refuses({2, 3}, {1, 2}, 2);
  refuses({2}, {-1}, 3);
  refuses({2}, {}, -1);
  refuses({2, 2}, {1}, 0);
  refuses({5}, {std::int64_t{1} << 62}, 0);
  const Tensor overlapping = Tensor::borrow(memory, f32, {2, 3}, {2, 1});
  CHECK_EQ(error_of([&] { overlapping.copy_from(Tensor(f32, {2, 3})); }).code, ErrorCode::aliasing);
  CHECK_EQ(error_of([&] { device("vulkan").borrow(memory, f32, {1}); }).code, ErrorCode::unsupported);
}

TEST_CASE("const memory is read, and never written") {
  const Floats mine = {1, 2};
  const Tensor frozen = Tensor::borrow({mine.data(), 8}, f32, {2});
  const Executable compiled = device("cpu").compile(accumulate());
  const Tensor ones = Tensor::of<float>({1, 1});
  CHECK_EQ(compiled.run({{"x", ones}, {"y", frozen}})["y"].to_vector<float>(), Floats{2, 3});
  CHECK_EQ(evaluate(accumulate(), {{"x", ones}, {"y", frozen}})["y"].to_vector<float>(), Floats{2, 3});
  CHECK(has(error_of([&] { compiled.bind({{"x", ones}, {"y", frozen}}); }).message, "`y` is read-only"));
  CHECK(has(error_of([&] { frozen.slice(0, 0, 2).copy_from(ones); }).message, "read-only"));
  CHECK(has(error_of([&] { frozen.set(0, 5); }).message, "read-only"));
  CHECK_EQ(mine, Floats{1, 2});
}

/// An engine's own stream and memory. The simulator ends the process if kiln frees either.
struct Engine {
  cuda::ContextRef context = (set_up_cuda(), std::make_shared<const cuda::Context>(0, std::nullopt));
  cuda::DeviceMemory allocation{context, nullptr, 32};
  ExternalMemory memory{std::bit_cast<void*>(allocation.address()), 32};

  void queue_fill(float value, std::size_t count) const {
    const cuda::Context::Current current(*context);
    REQUIRE(context->api().cuMemsetD32Async(allocation.address(), std::bit_cast<std::uint32_t>(value), count,
                                            context->stream()) == cuda::Result::success);
  }
  Floats contents() const {
    Floats values(8);
    allocation.read(0, std::as_writable_bytes(std::span(values)));
    return values;
  }
};

TEST_CASE_FIXTURE(Engine,
                  "an adopted stream runs launches in order with the engine's own work, on its memory") {
  const Device card = Device::adopt({context->stream()});
  const Launch launch =
      card.compile(accumulate())
          .bind({{"x", card.borrow(memory, f32, {3}, {2})}, {"y", card.borrow(memory, f32, {3}, {}, 5)}});
  queue_fill(1, 8);
  launch.start();
  queue_fill(10, 3);
  launch.start();
  CHECK_EQ(contents(), Floats{10, 10, 10, 1, 1, 12, 12, 3});
}

TEST_CASE_FIXTURE(Engine, "a copy between tensors of one card stays on it") {
  const Device card = Device::adopt({});
  queue_fill(7, 2);
  contents();
  setenv("KILN_SIMULATED_FAILURE", "cuMemcpyDtoHAsync_v2=1", 1);
  card.borrow(memory, f32, {2}, {}, 6).copy_from(card.upload(card.borrow(memory, f32, {2})));
  unsetenv("KILN_SIMULATED_FAILURE");
  CHECK_EQ(contents(), Floats{7, 7, 0, 0, 0, 0, 7, 7});
}

TEST_CASE_FIXTURE(Engine, "what is not the card's is refused, and two borrowings may not overlap") {
  const Device card = Device::open("cuda");
  Floats on_host(8);
  const ExternalMemory too_long(std::bit_cast<void*>(allocation.address()), 36);
  CHECK_EQ(error_of([&] { card.borrow({on_host.data(), 32}, f32, {8}); }).code, ErrorCode::device_mismatch);
  CHECK_EQ(error_of([&] { card.borrow(too_long, f32, {9}); }).code, ErrorCode::device_mismatch);
  CHECK_EQ(error_of([&] { Device::open("cuda", {.device = "1"}).borrow(memory, f32, {8}); }).code,
           ErrorCode::device_mismatch);
  CHECK_EQ(error_of([&] { Device::adopt({context->stream()}, {.device = "1"}); }).code,
           ErrorCode::device_mismatch);
  const Arguments overlapping = {{"x", card.borrow(memory, f32, {3})},
                                 {"y", card.borrow(memory, f32, {3}, {}, 2)}};
  CHECK_EQ(error_of([&] { card.compile(accumulate()).bind(overlapping); }).code, ErrorCode::aliasing);
}

}  // namespace
}  // namespace kiln::test
