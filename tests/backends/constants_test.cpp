// Kernels that depend only on constant buffers. To see whether one runs again, a test breaks the caller's
// promise, and overwrites a constant buffer.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <new>
#include <random>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <kiln/kiln.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/folder.h"

namespace {
thread_local int allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(bytes > 0 ? bytes : 1)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

namespace kiln::test {
namespace {

using Numbers = std::vector<std::uint32_t>;

/// out = gain * x * (2 * w + 1), by way of a buffer that is dropped and one that is kept.
Program scaling(const std::string& declared = "read const") {
  return parse(R"(program scaling {
    param n: u32; param rows: u32; param gain: u32 = 1
    buffer w: )" +
               declared + R"( u32[n]
    buffer x: read u32[rows, n]
    buffer doubled: scratch u32[n]
    buffer odd: scratch u32[n] = 1
    buffer product: scratch u32[rows, n]
    buffer out: write u32[rows, n]
    kernel twice workgroup(1) groups(n) {
      assert w[group_id.x] != 13, "unlucky"
      doubled[group_id.x] = 2 * w[group_id.x]
    }
    kernel plus workgroup(1) groups(n) { odd[group_id.x] += doubled[group_id.x] }
    kernel times workgroup(1) groups(n, rows) {
      product[group_id.y, group_id.x] = x[group_id.y, group_id.x] * odd[group_id.x]
    }
    kernel finish workgroup(1) groups(n, rows) {
      out[group_id.y, group_id.x] = gain * product[group_id.y, group_id.x]
    }
  })");
}

Tensor ones(const Device& on, std::int64_t rows, std::int64_t n = 2) {
  return on.upload(Tensor::of(Numbers(static_cast<std::size_t>(rows * n), 1), {rows, n}));
}

Numbers ran(const Launch& launch) {
  launch.start();
  return launch.outputs()["out"].to_vector<std::uint32_t>();
}

std::string steps_of(const Launch& launch) {
  std::string names;
  const Profile profile = launch.profile();
  for (const ProfileStep& step : profile.steps()) names += (names.empty() ? "" : " ") + step.kernel;
  return names;
}

TEST_CASE("kernels on constant buffers run once, and launches share their results") {
  for (const Device& on : devices()) {
    INFO(on.name());
    const Executable compiled = on.compile(scaling("read"), {.constant = {"w"}});
    const Tensor w = on.upload(Tensor::of(Numbers{1, 2}));
    const Launch first = compiled.bind({{"w", w}, {"x", ones(on, 2)}});
    w.copy_from(Tensor::of(Numbers{3, 4}));
    CHECK_EQ(ran(first), Numbers{3, 5, 3, 5});
    CHECK_EQ(ran(first), Numbers{3, 5, 3, 5});
    CHECK_EQ(steps_of(first), "times finish");
    CHECK_EQ(first.constant_bytes(), 8);
    CHECK_EQ(compiled.scratch_bytes({{"n", 2}, {"rows", 2}}), 256);

    const Launch second = compiled.bind({{"w", w}, {"x", ones(on, 1)}}, on.zeros(u8, {256}));
    CHECK_EQ(ran(second), Numbers{3, 5});
    first.rebind({{"x", ones(on, 1)}, {"gain", 10}});
    CHECK_EQ(ran(first), Numbers{30, 50});
    const Launch other = compiled.bind({{"w", on.upload(w)}, {"x", ones(on, 1)}});
    CHECK_EQ(ran(other), Numbers{7, 9});

    first.rebind({{"w", w}});
    CHECK_EQ(ran(first), Numbers{70, 90});
    CHECK_EQ(ran(second), Numbers{3, 5});
    w.copy_from(Tensor::of(Numbers{5, 6}));
    second.rebind({{"w", w}});
    CHECK_EQ(ran(second), Numbers{11, 13});
    first.rebind({{"w", on.upload(Tensor::of(Numbers{0, 1, 2}))}, {"x", ones(on, 1, 3)}});
    CHECK_EQ(ran(first), Numbers{10, 30, 50});
    first.rebind({{"w", on.zeros(u32, {0})}, {"x", ones(on, 1, 0)}});
    CHECK_EQ(ran(first), Numbers{});
  }
}

TEST_CASE("`run` keeps the results for its latest constant buffers") {
  for (const Device& on : devices()) {
    const Executable compiled = on.compile(scaling());
    const auto run = [&](const Tensor& w) {
      return compiled.run({{"w", w}, {"x", ones(on, 1)}})["out"].to_vector<std::uint32_t>();
    };
    const Tensor w = Tensor::of(Numbers{1, 2});
    CHECK_EQ(run(w), Numbers{3, 5});
    w.copy_from(Tensor::of(Numbers{3, 4}));
    CHECK_EQ(run(w), Numbers{3, 5});
    CHECK_EQ(run(Tensor::of(Numbers{5, 6})), Numbers{11, 13});
    CHECK_EQ(run(w), Numbers{7, 9});

    // Memory that has no owner may be another tensor's by now.
    Numbers bare = {1, 2};
    CHECK_EQ(run(Tensor::borrow(bare.data(), u32, {2})), Numbers{3, 5});
    bare[0] = 0;
    CHECK_EQ(run(Tensor::borrow(bare.data(), u32, {2})), Numbers{1, 5});
  }
}

TEST_CASE("neither `run` nor another launch gives stale results to a launch that is told of new values") {
  for (const Device& on : devices()) {
    const Executable compiled = on.compile(scaling());
    const Tensor w = on.upload(Tensor::of(Numbers{1, 2}));
    compiled.run({{"w", w}, {"x", ones(on, 1)}});
    w.copy_from(Tensor::of(Numbers{3, 4}));
    const Launch first = compiled.bind({{"w", w}, {"x", ones(on, 1)}});
    CHECK_EQ(ran(first), Numbers{7, 9});

    const Launch second = compiled.bind({{"w", on.zeros(u32, {2})}, {"x", ones(on, 1)}});
    w.copy_from(Tensor::of(Numbers{5, 6}));
    second.rebind({{"w", w}});
    CHECK_EQ(ran(second), Numbers{11, 13});
  }
}

TEST_CASE("a fault in a kernel that runs once is thrown by the call that binds") {
  for (const Device& on : devices()) {
    const Executable compiled = on.compile(scaling());
    const Arguments unlucky = {{"w", on.upload(Tensor::of(Numbers{1, 13}))}, {"x", ones(on, 1)}};
    const Launch launch = compiled.bind({{"w", on.upload(Tensor::of(Numbers{1, 2}))}, {"x", ones(on, 1)}});
    CHECK_EQ(error_of([&] { compiled.bind(unlucky); }).message, "unlucky");
    CHECK(has(error_of([&] { compiled.run(unlucky); }).context, "twice"));
    CHECK_EQ(error_of([&] { launch.rebind(unlucky); }).message, "unlucky");
    launch.rebind({{"gain", 2}});
    CHECK_EQ(ran(launch), Numbers{6, 10});
  }
}

TEST_CASE("rebinding sizes allocates nothing, and threads that bind at once agree") {
  if (is_left_out("cpu")) return;
  const Device& cpu = device("cpu");
  const Executable compiled = cpu.compile(scaling());
  const Arguments all = {{"w", Tensor::of(Numbers{1, 2})}, {"x", ones(cpu, 3)}},
                  fewer = {{"x", ones(cpu, 1)}};
  std::vector<std::future<Numbers>> results;
  while (results.size() < 4)
    results.push_back(std::async(std::launch::async, [&] { return ran(compiled.bind(all)); }));
  for (std::future<Numbers>& each : results) CHECK_EQ(each.get(), Numbers{3, 5, 3, 5, 3, 5});
  const Launch launch = compiled.bind(all);
  const int before = allocations;
  launch.rebind(fewer);
  launch.start();
  launch.wait();
  const int after = allocations;
  CHECK_EQ(after, before);
}

TEST_CASE("a param keeps a kernel in each launch, unless it is compiled in or sizes a constant buffer") {
  const Program program = parse(R"(program p {
    param rows: u32; param columns: u32; param shift: u32
    let size = rows * columns
    buffer w: read const u32[size]
    buffer moved: scratch u32[rows]
    view window: u32[rows] of moved
    buffer out: write u32[rows]
    kernel move workgroup(1) groups(rows) { window[group_id.x] = w[group_id.x * columns] + shift }
    kernel copy workgroup(1) groups(rows) { out[group_id.x] = window[group_id.x] }
  })");
  for (const Device& on : devices()) {
    const Arguments arguments = {
        {"w", on.upload(Tensor::of(Numbers{1, 2, 3, 4, 5, 6}))}, {"rows", 3}, {"columns", 2}, {"shift", 10}};
    CHECK_EQ(steps_of(on.compile(program).bind(arguments)), "move copy");
    const Launch launch = on.compile(program, {.fixed = {{"shift", 10}}}).bind(arguments);
    CHECK_EQ(steps_of(launch), "copy");
    CHECK_EQ(ran(launch), Numbers{11, 13, 15});
    launch.rebind({{"rows", 2}, {"columns", 3}});
    CHECK_EQ(ran(launch), Numbers{11, 14});
  }
}

TEST_CASE("seeded kernels that reuse scratch buffers give the reference's results in every launch") {
  const std::vector<Device> all = devices();
  std::size_t kept = 0;
  for (std::uint32_t seed = 0; seed < 36; ++seed) {
    std::mt19937 random(seed);
    const auto scratch = [&] { return fmt::format("s{}", random() % 6); };
    const auto source = [&] { return random() % 7 == 0 ? "x" : random() % 2 == 0 ? "w" : scratch(); };
    std::string text = "program p { buffer w: read const u32[4]; buffer x: read u32[4]\n";
    text += "buffer out: write u32[4] = 5\n";
    for (int i = 0; i < 6; ++i) text += fmt::format("buffer s{0}: scratch u32[4] = {0}\n", i);
    for (int i = 0; i < 9; ++i) {
      const bool is_result = i > 6 || random() % 5 == 0;
      const std::string to = is_result ? "out" : scratch(), from = is_result ? scratch() : source();
      text += fmt::format("kernel k{} workgroup(4) groups(1) {{ let i = local_id.x; let v = {}[i] * {}; ", i,
                          from, 2 * i + 3);
      text += random() % 3 == 0 ? fmt::format("atomic_add({}[i], v) }}\n", to)
                                : fmt::format("{}[i] {} v }}\n", to, is_result ? "+=" : "=");
    }
    INFO(text);
    const Program program = parse(text + "}");
    const Device& on = all[seed % all.size()];
    const Tensor w = random_tensor(u32, {4}, seed), x = on.zeros(u32, {4});
    const Launch launch = on.compile(program).bind({{"w", on.upload(w)}, {"x", x}});
    kept += launch.constant_bytes();
    for (const std::uint32_t trip : {100U, 200U}) {
      x.copy_from(random_tensor(u32, {4}, seed + trip));
      CHECK_EQ(ran(launch),
               evaluate(program, {{"w", w}, {"x", x.to_host()}})["out"].to_vector<std::uint32_t>());
    }
  }
  CHECK_GT(kept, 0);
}

TEST_CASE("only a `read` buffer can be constant, and what is kept is no argument") {
  const Device on = devices().front();
  CHECK_EQ(parse(scaling().to_text()).constants(), std::vector<std::string>{"w"});
  CHECK(scaling("read").constants().empty());
  CHECK_EQ(error_of([] { scaling("read_write const"); }).code, ErrorCode::syntax);
  const auto refusal = [&](const char* name) {
    return error_of([&] { on.compile(scaling(), {.constant = {name}}); }).code;
  };
  for (const char* name : {"out", "odd"}) CHECK_EQ(refusal(name), ErrorCode::invalid_argument);
  for (const char* name : {"ww", "n", ""}) CHECK_EQ(refusal(name), ErrorCode::unknown_name);
  const Tensor pair = on.zeros(u32, {2});
  const Executable compiled = on.compile(scaling());
  CHECK(has(error_of([&] { compiled.bind({{"w", pair}, {"x", ones(on, 1)}, {"odd", pair}}); }).message,
            "scratch memory"));
  CHECK_EQ(error_of([&] { compiled.bind({{"x", ones(on, 1)}}); }).code, ErrorCode::missing_argument);
}

TEST_CASE_FIXTURE(Folder,
                  "a mapped file's pages are given back once they are packed, unless they were written") {
  if (is_left_out("cpu")) return;
  constexpr std::int64_t size = 1 << 18, page = 1024;
  write_safetensors(path("w.safetensors"), {{"w", Tensor::of(Numbers(size, 2))}});
  const Tensor w = SafetensorsFile(path("w.safetensors")).map("w");
  const auto is_resident = [&](std::int64_t index) {
    const auto address = reinterpret_cast<std::uintptr_t>(&w.data<std::uint32_t>()[index]);
    std::ifstream map;
    map.rdbuf()->pubsetbuf(nullptr, 0);
    map.open("/proc/self/pagemap", std::ios::binary);
    map.seekg(static_cast<std::streamoff>(address / static_cast<std::uintptr_t>(getpagesize()) * 8));
    std::uint64_t word = 0;
    REQUIRE(map.read(reinterpret_cast<char*>(&word), sizeof word));
    return word >> 63 != 0;
  };
  w.data<std::uint32_t>()[64 * page] = 7;
  const Launch launch =
      device("cpu").compile(scaling()).bind({{"w", w}, {"x", ones(device("cpu"), 1, size)}});
  CHECK(is_resident(64 * page));
  CHECK_FALSE(is_resident(128 * page));
  CHECK_EQ(w.data<std::uint32_t>()[64 * page], 7);
  CHECK_EQ(w.data<std::uint32_t>()[128 * page], 2);
  CHECK_EQ(ran(launch)[64 * page], 15);
}

}  // namespace
}  // namespace kiln::test
