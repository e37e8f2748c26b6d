// The plan and the device layer, over a driver that only records what it is asked to do.

#include <algorithm>
#include <utility>

#include <doctest/doctest.h>

#include "ir/launch/dedup.h"
#include "ir/runtime/driver.h"
#include "tests/support/checks.h"

using namespace kiln;
using namespace kiln::test;

namespace {

struct Record {
  ir::Schedule schedule;
  std::vector<std::size_t> offsets;
  int starts = 0;
  std::uint32_t status = 0;  ///< What the next run leaves in its status word.
};

class FakeMemory final : public detail::Memory {
 public:
  FakeMemory(std::size_t size, std::shared_ptr<detail::Driver> owner)
      : Memory(size), bytes_(size), owner_(std::move(owner)) {}
  detail::Driver* driver() const override { return owner_.get(); }
  void read(std::size_t offset, std::span<std::byte> into) const override {
    std::ranges::copy(std::span(bytes_).subspan(offset, into.size()), into.begin());
  }
  void write(std::size_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, std::span(bytes_).subspan(offset).begin());
  }

 private:
  std::vector<std::byte> bytes_;
  std::shared_ptr<detail::Driver> owner_;
};

class FakeJob final : public detail::Job {
 public:
  std::vector<double> time_steps() override { return {}; }
  explicit FakeJob(Record& record) : record_(record) {}
  void start() override {
    ++record_.starts;
    if (status_ == 0) status_ = std::exchange(record_.status, 0);
  }
  std::uint32_t wait() override { return std::exchange(status_, 0); }

 private:
  Record& record_;
  std::uint32_t status_ = 0;
};

ir::Plan plan_of(const ir::Module& module) { return ir::make_plan(module, ir::deduplicate_kernels(module)); }

class FakeCode final : public detail::Code {
 public:
  FakeCode(const ir::Module& module, Record& record) : plan_(plan_of(module)), record_(record) {}
  const ir::Plan& plan() const override { return plan_; }
  std::unique_ptr<detail::Job> prepare(const ir::Schedule& schedule,
                                       std::span<const detail::Region> buffers) const override {
    record_.schedule = schedule;
    record_.offsets.clear();
    for (const detail::Region& region : buffers) {
      CHECK_LE(region.offset + region.bytes, region.memory->size());
      record_.offsets.push_back(region.offset);
    }
    return std::make_unique<FakeJob>(record_);
  }

 private:
  ir::Plan plan_;
  Record& record_;
};

class FakeDriver final : public detail::Driver {
 public:
  FakeDriver(Record& record, Target target) : record_(record), target_(target) {}
  std::string name() const override { return std::string(target_.name()); }
  std::string description() const override { return "a fake"; }
  Target target() const override { return target_; }
  std::shared_ptr<detail::Memory> allocate(std::size_t bytes) override {
    if (target_.is_cpu()) return detail::allocate_host(bytes, shared_from_this());
    return std::make_shared<FakeMemory>(bytes, shared_from_this());
  }
  std::unique_ptr<detail::Code> compile(const ir::Module& module, const CompileOptions&) override {
    return std::make_unique<FakeCode>(module, record_);
  }

 private:
  Record& record_;
  Target target_;
};

Device fake(Record& record, Target target = Target::vulkan()) {
  return detail::make_device(std::make_shared<FakeDriver>(record, target));
}

Program sample() {
  return parse(R"(program gl__ {
  param n: u32
  param wide: i64 = -2
  buffer first: scratch u8[n]
  buffer x: read_write f32[n]
  buffer second: scratch f32[n] = 1.5
  buffer y: write f32[n]
  kernel main workgroup(8) groups(ceil_div(n, 8)) {
    shared tile: f32[2, 3]
    region "outer" { region "inner" { assert n > 1, "too few" } }
    y[n - 1] = f32(wide) + x[0]
  }
  kernel _main workgroup(1) groups(1, n / 100) { second[0] = f32(first[0]) }
})");
}

}  // namespace

TEST_CASE("a plan lists what each kernel uses") {
  const ir::Plan plan = plan_of(ir::module_of(sample()));
  const ir::KernelPlan& kernel = plan.kernels[0];
  CHECK_EQ(kernel.entry, "kiln_gl_main");
  CHECK_NE(plan.kernels[1].entry, kernel.entry);
  CHECK_EQ(kernel.buffers, std::vector<std::uint32_t>{1, 3});
  CHECK_EQ(kernel.uniforms.at(1).symbol->name, "n");
  CHECK_EQ(kernel.uniforms.at(1).offset, 8);
  CHECK_EQ(kernel.uniform_bytes, 16);
  CHECK_EQ(kernel.shared_bytes, 24);
  CHECK(kernel.can_fault);
  CHECK_FALSE(plan.kernels[1].can_fault);
}

TEST_CASE("a schedule fills, pools scratch, and leaves out what would do nothing") {
  Record record;
  const Executable executable = fake(record).compile(sample());
  executable.run({{"x", Tensor(f32, {9})}});
  CHECK_EQ(record.offsets, std::vector<std::size_t>{256, 0, 0, 0});
  const std::vector<ir::Step>& steps = record.schedule.steps;
  REQUIRE_EQ(steps.size(), 2);
  CHECK_EQ(steps[1].index, 2);
  CHECK(steps[1].fill == Scalar(1.5F));
  CHECK_EQ(steps[0].groups[0], 2);
  const std::array<std::int64_t, 2> uniforms = {-2, 9};
  CHECK(std::ranges::equal(steps[0].uniforms, std::as_bytes(std::span(uniforms))));
  executable.run({{"x", Tensor(f32, {0})}});
  CHECK(record.schedule.steps.empty());
}

TEST_CASE("strided tensors are read and written on a device") {
  Record record;
  const Tensor m = fake(record).upload(Tensor::of<int>({0, 1, 2, 3, 4, 5}, {2, 3}).transpose(0, 1));
  m.slice(1, 1, 2).copy_from(Tensor::of<int>({7, 8, 9}, {3, 1}));
  CHECK_EQ(m.transpose(0, 1).to_vector<int>(), std::vector{0, 1, 2, 7, 8, 9});
  CHECK_EQ(m.device(), "vulkan");
  CHECK_EQ(error_of([&] { m.get(0); }).code, ErrorCode::device_mismatch);
}

TEST_CASE("run copies what it must, and bind refuses it") {
  Record record;
  const Device device = fake(record);
  const Executable executable = device.compile(sample());
  const Tensor host = Tensor::of({1.0F, 2.0F, 3.0F});
  const Tensor strided = device.upload(host).slice(0, 0, 3, 2);
  CHECK_EQ(executable.run({{"x", host}})["x"].get(2).to_double(), 3);
  CHECK_EQ(executable.run({{"x", strided}})["x"].get(1).to_double(), 3);
  CHECK_EQ(error_of([&] { executable.bind({{"x", host}}); }).code, ErrorCode::device_mismatch);
  CHECK_EQ(error_of([&] { executable.bind({{"x", strided}}); }).code, ErrorCode::invalid_argument);
  const Arguments foreign = {{"x", fake(record).upload(host)}};
  CHECK_EQ(error_of([&] { executable.run(foreign); }).code, ErrorCode::device_mismatch);

  const Tensor both = device.zeros(f32, {6});
  const Launch launch = executable.bind({{"x", both.slice(0, 0, 3)}, {"y", both.slice(0, 3, 6)}});
  CHECK_EQ(record.offsets[3], 12);
  CHECK_EQ(launch.outputs()["y"].device(), "vulkan");
}

TEST_CASE("a fixed param keeps its value") {
  Record record;
  const Executable executable = fake(record).compile(sample(), {.fixed = {{"n", 3}}});
  CHECK_NOTHROW(executable.run({{"x", Tensor(f32, {3})}, {"n", 3LL}}));
  CHECK_EQ(error_of([&] { executable.run({{"x", Tensor(f32, {4})}, {"n", 4}}); }).code,
           ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { executable.run({{"x", Tensor(f32, {4})}}); }).code, ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { fake(record).compile(sample(), {.fixed = {{"x", 3}}}); }).code,
           ErrorCode::unknown_name);
}

TEST_CASE("a fault surfaces once, at the next wait or read") {
  for (const Target target : {Target::vulkan(), Target::cpu()}) {
    Record record;
    const Device device = fake(record, target);
    const Executable executable = device.compile(sample());
    const Tensor x = target.is_cpu() ? Tensor(f32, {1}) : device.zeros(f32, {1});
    const Launch launch = executable.bind({{"x", x}});

    record.status = 1;
    launch.start();
    launch.start();
    const Diagnostic fault = error_of([&] { launch.wait(); });
    CHECK_EQ(fault.code, ErrorCode::assertion);
    CHECK_EQ(fault.message, "too few");
    CHECK_EQ(fault.location.line, 10);
    CHECK_EQ(fault.context, "in kernel main, region outer/inner");
    CHECK_NOTHROW(launch.wait());

    record.status = 1;
    executable.bind({{"x", x}}).start();
    CHECK_NOTHROW(executable.run({{"x", Tensor(f32, {1})}}));
    CHECK_EQ(error_of([&] { x.to_host(); }).code, ErrorCode::assertion);
    CHECK_NOTHROW(x.to_host());
    CHECK_EQ(record.starts, 4);
  }
}
