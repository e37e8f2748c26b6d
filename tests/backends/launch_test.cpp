// Programs of many kernels, as a model is: shared code, shared scratch memory, and the cost of a launch.

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <new>
#include <regex>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/kiln.h>

#include "backends/backends.h"
#include "ir/launch/dedup.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/random_program.h"

#ifndef KILN_SANITIZED
namespace {

std::atomic<bool> is_counting = false;
std::atomic<std::size_t> allocations = 0;

/// Whether a GPU's driver, or the validation layer, is among the callers.
bool is_in_driver() {
  std::array<void*, 256> frames = {};
  const int depth = backtrace(frames.data(), frames.size());
  return std::any_of(frames.begin(), frames.begin() + depth, [](const void* frame) {
    Dl_info place = {};
    const std::string_view path = dladdr(frame, &place) != 0 ? place.dli_fname : "";
    const std::string_view file = path.substr(path.rfind('/') + 1);
    return std::ranges::any_of(std::array{"libvulkan", "libVk", "libcuda", "libnvidia", "libGLX"},
                               [&](const char* driver) { return file.starts_with(driver); });
  });
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (is_counting && !is_in_driver()) ++allocations;
  if (void* block = std::malloc(bytes > 0 ? bytes : 1)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t) noexcept { std::free(block); }
#endif

namespace kiln::test {
namespace {

std::size_t count_of(std::string_view text, std::string_view word) {
  std::size_t count = 0;
  for (std::size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

/// Layer l computes `h[i] = previous[n - 1 - i] * 3 + w_l[i + past_l]`, so that each needs all of the last.
Program layers(int count) {
  std::string declarations = "param n: u32\nbuffer x: read_write u32[n]\nbuffer h0: scratch u32[n]\n";
  const auto kernel = [](std::string_view name, std::string_view statement) {
    return fmt::format(
        "kernel {} workgroup(64) groups(ceil_div(n, 64)) {{ let i = global_id.x; if i < n {{ {} }} }}\n",
        name, statement);
  };
  std::string kernels = kernel("enter", "h0[i] = x[i]");
  for (int l = 1; l <= count; ++l) {
    declarations +=
        fmt::format("param past{0}: u32 = 0; buffer w{0}: read u32[n]; buffer h{0}: scratch u32[n]\n", l);
    kernels += kernel(
        fmt::format("layer{}", l),
        fmt::format(R"(region "r{0}" {{ h{0}[i] = h{1}[n - 1 - i] * 3 + w{0}[i + past{0}] }})", l, l - 1));
  }
  return parse("program layers {\n" + declarations + kernels +
               kernel("leave", fmt::format("x[i] = h{}[i]", count)) + "}");
}

using Words = std::vector<std::uint32_t>;

struct Model {
  Model(int count, std::int64_t n) : x(random_tensor(u32, {n}, 0).to_vector<std::uint32_t>()) {
    for (int l = 1; l <= count; ++l) weights.push_back(random_tensor(u32, {n}, l).to_vector<std::uint32_t>());
  }

  Arguments on(const Device& device) const {
    Arguments arguments = {{"x", device.upload(Tensor::of(x))}};
    for (const Words& w : weights)
      arguments.push_back({fmt::format("w{}", arguments.size()), device.upload(Tensor::of(w))});
    return arguments;
  }

  Words after(int runs) const {
    Words h = x;
    for (int run = 0; run < runs; ++run) {
      for (const Words& w : weights) {
        std::ranges::reverse(h);
        for (std::size_t i = 0; i < h.size(); ++i) h[i] = h[i] * 3 + w[i];
      }
    }
    return h;
  }

  Words x;
  std::vector<Words> weights;
};

Words run(const Launch& launch, int runs) {
  for (int i = 0; i < runs; ++i) launch.start();
  return launch.outputs()["x"].to_vector<std::uint32_t>();
}

TEST_CASE("identical kernels compile once") {
  const Program program = layers(6);
  CHECK_EQ(count_of(to_ptx(program), ".entry"), 3);
  CHECK_EQ(count_of(spirv::to_asm(program, {}), "OpEntryPoint"), 3);
  CHECK_EQ(count_of(cpu::to_llvm(program, {}), "define void @kiln_"), 3);
  CHECK_EQ(count_of(cpu::to_report(program, {}), "shares the code of layer1"), 5);
  const Model model(6, 300);
  for (const Device& device : devices()) {
    INFO(device.name());
    CHECK_EQ(run(device.compile(program).bind(model.on(device)), 3), model.after(3));
  }
}

TEST_CASE("a fault in shared code names its own kernel, buffer and line") {
  const Model model(4, 100);
  for (const Device& device : devices()) {
    const Executable executable = device.compile(layers(4));
    for (int l = 1; l <= 4; ++l) {
      INFO(device.name(), ", layer ", l);
      Arguments arguments = model.on(device);
      arguments.push_back({fmt::format("past{}", l), 1});
      const Diagnostic fault = error_of([&] { executable.run(arguments); });
      CHECK_EQ(fault.message, fmt::format("a load from `w{}` is out of bounds", l));
      CHECK_EQ(fault.context, fmt::format("in kernel layer{0}, region r{0}", l));
      CHECK_EQ(fault.location.line, 9 + l);
    }
  }
}

/// The program, with a copy of each declaration and kernel under its name and `_twin`.
Program doubled(const Program& program) {
  const ir::Module& module = ir::module_of(program);
  std::string names = "none";
  for (const ir::Decl& decl : module.decls) names += decl.symbol ? "|" + decl.symbol->name : "";
  for (const ir::Kernel& kernel : module.kernels) names += "|" + kernel.name;
  const std::string text = program.to_text();
  const std::size_t start = text.find('\n');
  const std::string body = text.substr(start, text.rfind('}') - start);
  const std::string copy =
      std::regex_replace(body, std::regex(R"((\.\.|[^.\w])()" + names + ")\\b"), "$1$2_twin");
  return parse("program doubled {" + body + copy + "}");
}

TEST_CASE("the twins of random kernels share their code, and give the reference's bits") {
  const auto run_duplicates = [](const Trial& trial) {
    const Program program = doubled(trial.program);
    const auto pieces = [](const Program& each) {
      return ir::deduplicate_kernels(ir::module_of(each)).firsts.size();
    };
    CHECK_EQ(pieces(program), pieces(parse(trial.program.to_text())));
    Arguments arguments = trial.arguments;
    for (const auto& [name, value] : trial.arguments) {
      arguments.push_back({name + "_twin", value});
      if (const auto* tensor = std::get_if<Tensor>(&value))
        arguments.back().value = device("cpu").upload(*tensor);
    }
    TensorMap results;
    for (const auto& [name, tensor] : device("cpu").compile(program).run(arguments)) {
      if (name.ends_with("_twin")) results.set(name.substr(0, name.rfind('_')), tensor);
    }
    return results;
  };
  check_random_programs(12, run_duplicates);
}

TEST_CASE("scratch buffers that share memory keep their fills, at every run") {
  const Program program = parse(R"(program reuse {
    param skip: u32
    buffer a: scratch u32[64]
    buffer b: scratch u8[5] = 7
    buffer c: scratch u32[64] = 100
    buffer out: write u32[64]
    kernel k0 workgroup(64) groups(1) { a[local_index] = local_index }
    kernel k1 workgroup(64) groups(1) { out[local_index] = a[63 - local_index] }
    kernel k2 workgroup(64) groups(1) { out[local_index] += u32(b[local_index % 5]) }
    kernel k3 workgroup(64) groups(1 - skip) { c[local_index] += 1000 }
    kernel k4 workgroup(64) groups(1) { out[local_index] += c[local_index] }
  })");
  for (const Device& device : devices()) {
    for (const int skip : {0, 1}) {
      const Launch launch = device.compile(program).bind({{"skip", skip}});
      launch.start();
      launch.start();
      const Words out = launch.outputs()["out"].to_vector<std::uint32_t>();
      for (int i = 0; i < 64; ++i) CHECK_EQ(out[i], 63 - i + 7 + 100 + (1 - skip) * 1000);
    }
  }
}

TEST_CASE("steps of any size give the same on one thread or on all") {
  const Program program = layers(10);
  for (const int threads : {1, 0}) {
    const Device cpu = Device::open("cpu", {.threads = threads});
    const Executable executable = cpu.compile(program);
    for (const auto& [n, runs] : {std::pair(1, 40), {65, 40}, {20'011, 40}, {300'007, 4}}) {
      const Model model(10, n);
      CHECK(run(executable.bind(model.on(cpu)), runs) == model.after(runs));
    }
  }
}

TEST_CASE("two threads can compile and launch at once") {
  const Program program = layers(5);
  for (const Device& device : devices()) {
    const Model model(5, device.name() == "cpu" ? 100'000 : 200);
    const auto work = [&](int runs) { return run(device.compile(program).bind(model.on(device)), runs); };
    std::future<Words> other = std::async(std::launch::async, work, 20);
    const Words own = work(21);
    CHECK(own == model.after(21));
    CHECK(other.get() == model.after(20));
  }
}

#ifndef KILN_SANITIZED
TEST_CASE("starting a launch and waiting for it allocate nothing") {
  const auto count_in = [](const std::function<void()>& action) {
    allocations = 0;
    is_counting = true;
    action();
    is_counting = false;
    return allocations.load();
  };
  for (const Device& device : devices()) {
    INFO(device.name());
    // A driver may compile at the first launch, and looking at each of its allocations takes long.
    const Executable executable = device.compile(layers(8));
    const Arguments arguments = Model(8, device.name() == "cpu" ? 200'000 : 64).on(device);
    if (device.name() != "cpu") executable.run(arguments);
    const Launch launch = executable.bind(arguments);
    CHECK_GT(count_in([&] { device.zeros(u32, {1}); }), 0);
    const auto steps = [&] {
      for (int i = 0; i < 20; ++i) {
        launch.start();
        launch.wait();
      }
    };
    CHECK_EQ(count_in(steps), 0);
  }
}
#endif

}  // namespace
}  // namespace kiln::test
