// What every device must do.

#include <future>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/backends/programs.h"
#include "tests/support/devices.h"

namespace kiln::test {
namespace {

TEST_CASE("each device gives the reference's bits") {
  for (const Case& each : all_cases()) {
    const Program program = parse(each.text);
    const TensorMap results = check_everywhere(program, each.arguments);
    INFO(program.name());
    for (const auto& [name, expected] : each.worked_out) {
      CHECK_EQ(difference({{name, results[name]}}, {{name, expected}}), "");
    }
  }
}

TEST_CASE("the number of workgroups is not limited along any axis") {
  const Program program = parse(R"(program many {
    param x: u32; param y: u32; param z: u32
    buffer count: write u32[] = 0
    buffer last: write u32[3]
    kernel main workgroup(1) groups(x, y, z) {
      atomic_add(count[], 1)
      if group_id.x == num_groups.x - 1 && group_id.y == num_groups.y - 1 && group_id.z == num_groups.z - 1 {
        last[0] = global_id.x; last[1] = global_id.y; last[2] = global_id.z
      }
    }
  })");
  for (const Device& device : devices()) {
    const Executable many = device.compile(program);
    for (const auto& [x, y, z] : {std::array{70000, 2, 1}, {1, 65536, 1}, {2, 1, 131071}}) {
      const TensorMap results = many.run({{"x", x}, {"y", y}, {"z", z}});
      CHECK_EQ(results["count"].get(0).to_int(), x * y * z);
      CHECK_EQ(results["last"].cast(i32).to_vector<int>(), std::vector{x - 1, y - 1, z - 1});
    }
  }
}

TEST_CASE("a kernel may read hundreds of params, and a program may have many buffers") {
  std::string declarations;
  std::string kernels;
  std::string sum = "0";
  for (int i = 0; i < 200; ++i) {
    declarations += fmt::format("param p{0}: {1} = {0}\n", i, i % 3 == 0 ? "u64" : "u32");
    sum += fmt::format(" + u32(p{0}) * {0}", i);
  }
  for (int i = 0; i < 40; ++i) declarations += fmt::format("buffer b{}: write u32[] = {}\n", i, i);
  for (int i = 0; i < 40; i += 13)
    kernels += fmt::format("kernel k{0} workgroup(1) groups(1) {{ b{0}[] += {1} }}\n", i, sum);
  const TensorMap results = check_everywhere(parse("program wide {\n" + declarations + kernels + "}"), {});
  CHECK_EQ(results["b39"].get(0).to_int(), 39 + 199 * 200 * 399 / 6);
}

TEST_CASE("branches may nest deeply, and an `else if` chain may be long") {
  std::string nested;
  std::string chain = "if i == 1000 { out[i] += 1 }";
  for (int i = 0; i < 60; ++i) nested += fmt::format("if i > {} {{ out[i] += 1\n", i);
  for (int i = 0; i < 150; ++i) chain += fmt::format(" else if i == {} {{ out[i] += {} }}", i, 1000 * i);
  const TensorMap results = check_everywhere(parse("program deep { buffer out: write u32[160] = 0\n kernel "
                                                   "main workgroup(160) groups(1) { let i = local_index\n" +
                                                   nested + std::string(60, '}') + "\n" + chain + "}}"),
                                             {});
  CHECK_EQ(results["out"].get(149).to_int(), 149'060);
}

const Program& faulty() {
  static const Program program = parse(R"(program faulty {
    param at: u32 = 0; param slot: i32 = 0; param cell: u64 = 0; param stride: i32 = 1; param limit: u32 = 9
    buffer a: read u32[2, 3]
    buffer out: write u32[4]
    kernel main workgroup(4) groups(1) {
      shared s: u32[4]
      var p: u32[5] = 1
      s[i32(local_index) + slot] = a[0, at]
      barrier
      for k in 0..2 step stride { p[cell] += s[3 - local_index] }
      assert p[0] < limit, "too \"big\""
      out[local_index] = p[0]
    }
  })");
  return program;
}

TEST_CASE("a fault is reported with its line, and the device goes on working") {
  struct Fault {
    Argument cause;
    ErrorCode code;
    std::uint32_t line;
  };
  const Argument a = {"a", Tensor::of<std::uint32_t>({1, 2, 3, 4, 5, 6}, {2, 3})};
  for (const Device& device : devices()) {
    const Executable executable = device.compile(faulty());
    for (const Fault& fault :
         {Fault{{"at", 3}, ErrorCode::out_of_bounds, 8}, Fault{{"slot", -1}, ErrorCode::out_of_bounds, 8},
          Fault{{"cell", std::uint64_t{1} << 32}, ErrorCode::out_of_bounds, 10},
          Fault{{"stride", 0}, ErrorCode::assertion, 10}, Fault{{"limit", 3}, ErrorCode::assertion, 11}}) {
      INFO(fault.cause.name, " on ", device.name());
      const Diagnostic report = error_of([&] { executable.run({a, fault.cause}); });
      CHECK_EQ(report.code, fault.code);
      CHECK_EQ(report.location.line, fault.line);
    }
    CHECK_EQ(executable.run({a})["out"].get(3).to_int(), 3);
    CHECK_EQ(device.compile(faulty(), {.unchecked = true}).run({a, {"limit", 3}})["out"].get(3).to_int(), 3);
  }
}

const Program& accumulate() {
  static const Program program = parse(R"(program accumulate {
    param n: u32; param past: u32 = 0
    buffer x: read u8[n]
    buffer y: read_write u8[n]
    buffer z: write u8[n] = 9
    kernel main workgroup(4) groups(ceil_div(n, 4)) {
      let i = global_id.x
      if i < n + past { y[i] = u8(u32(y[i]) + u32(x[i])) }
    }
  })");
  return program;
}

using Bytes = std::vector<std::uint8_t>;

TEST_CASE("a launch works in place on parts of one tensor, each time that it is started") {
  for (const Device& device : devices()) {
    INFO(device.name());
    const Tensor all = device.upload(Tensor::of(Bytes{7, 1, 2, 3, 10, 20, 30, 0, 0, 0, 7}));
    const Launch launch =
        device.compile(accumulate())
            .bind({{"x", all.slice(0, 1, 4)}, {"y", all.slice(0, 4, 7)}, {"z", all.slice(0, 7, 10)}});
    for (int i = 0; i < 3; ++i) launch.start();
    CHECK_EQ(all.to_vector<std::uint8_t>(), Bytes{7, 1, 2, 3, 13, 26, 39, 9, 9, 9, 7});
    launch.start();
    all.slice(0, 1, 4).copy_from(Tensor::of(Bytes{100, 0, 0}));
    launch.start();
    launch.wait();
    CHECK_EQ(launch.outputs()["y"].to_vector<std::uint8_t>(), Bytes{114, 28, 42});
  }
}

TEST_CASE("a view of another type works on a buffer that starts at an odd byte") {
  const Program program = parse(R"(program odd {
    buffer bytes: read u8[4]
    view word: u32[] of bytes
    buffer out: write u32[]
    kernel main workgroup(1) groups(1) { out[] = word[] }
  })");
  for (const Device& device : devices()) {
    const Launch launch = device.compile(program).bind(
        {{"bytes", device.upload(Tensor::of(Bytes{9, 1, 2, 3, 4})).slice(0, 1, 5)}});
    launch.start();
    CHECK_EQ(launch.outputs()["out"].to_vector<std::uint32_t>()[0], 0x04030201);
  }
}

TEST_CASE("a stray store touches nothing, and its fault surfaces once, at the next wait") {
  for (const Device& device : devices()) {
    INFO(device.name());
    const Tensor y = device.upload(Tensor::of(Bytes{1, 1, 1, 1}));
    const Tensor x = device.upload(Tensor::of(Bytes{5, 5, 5, 5}));
    const Launch launch =
        device.compile(accumulate()).bind({{"x", x.slice(0, 0, 3)}, {"y", y.slice(0, 0, 3)}, {"past", 1}});
    launch.start();
    CHECK_EQ(error_of([&] { launch.wait(); }).code, ErrorCode::out_of_bounds);
    launch.wait();
    CHECK_EQ(y.to_vector<std::uint8_t>()[3], 1);
  }
}

TEST_CASE("a tensor of another device is refused") {
  const Device& gpu = device(some_gpu());
  const Tensor foreign = Device::open(some_gpu()).zeros(u8, {3});
  const auto bind = [](const Device& on, const Tensor& x) {
    return error_of([&] { on.compile(accumulate()).bind({{"x", x}, {"y", on.zeros(u8, {3})}}); }).code;
  };
  CHECK_EQ(bind(gpu, foreign), ErrorCode::device_mismatch);
  CHECK_EQ(bind(gpu, Tensor(u8, {3})), ErrorCode::device_mismatch);
  CHECK_EQ(bind(device("cpu"), foreign), ErrorCode::device_mismatch);
}

TEST_CASE("a launch keeps its device open, and may be dropped while it runs") {
  for (const Device& each : devices()) {
    const Launch launch = [&] {
      const Device own = Device::open(each.name());
      return own.compile(accumulate())
          .bind({{"x", own.upload(Tensor::of(Bytes{2}))}, {"y", own.zeros(u8, {1})}});
    }();
    launch.start();
    CHECK_EQ(launch.outputs()["y"].to_vector<std::uint8_t>(), Bytes{2});
    launch.start();
  }
}

TEST_CASE("threads may share a device and a compiled program") {
  for (const Device& device : devices()) {
    const Executable shared = device.compile(accumulate());
    const auto work = [&](std::uint8_t addend) {
      const Executable executable = addend % 2 == 0 ? shared : device.compile(accumulate());
      Tensor y = Tensor::of(Bytes(5));
      for (int i = 0; i < 20; ++i) y = executable.run({{"x", Tensor::of(Bytes(5, addend))}, {"y", y}})["y"];
      return y.to_vector<std::uint8_t>();
    };
    std::array<std::future<Bytes>, 4> sums;
    for (std::uint8_t t = 0; t < 4; ++t) sums[t] = std::async(std::launch::async, work, t);
    for (std::uint8_t t = 0; t < 4; ++t) CHECK_EQ(sums[t].get(), Bytes(5, 20 * t));
  }
}

}  // namespace
}  // namespace kiln::test
