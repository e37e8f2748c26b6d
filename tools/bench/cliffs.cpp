// kiln-cliffs [FILTER...]: how time grows with a program's size. Each case runs at a tenth of its size and at
// its whole size, in a process of its own.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#include <fmt/core.h>

#include "tools/bench/large_programs.h"

namespace {

using namespace kiln;
using Clock = std::chrono::steady_clock;

constexpr unsigned max_seconds = 120;

/// Does the work at a size, and returns the milliseconds of the part that counts.
using Trial = std::function<double(int size)>;

struct Case {
  std::string name;
  int size;
  Trial trial;
};

double time_ms(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void compile(const Program& program, const std::string& backend) {
  if (backend == "spirv") to_spirv(program);
  if (backend == "ptx") to_ptx(program);
  if (backend == "cpu" || backend == "vulkan") Device::open(backend).compile(program);
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const bench::LargeKernel& kernel : bench::large_kernels()) {
    for (const std::string backend : {"cpu", "spirv", "ptx"}) {
      cases.push_back({fmt::format("{}, to {}", kernel.name, backend), kernel.size, [=](int size) {
                         const std::string text = kernel.text(size);
                         return time_ms([&] { compile(parse(text), backend); });
                       }});
    }
  }
  cases.push_back({"transformer layers with gradients, program() for cuda", 120, [](int layers) {
                     return time_ms([&] { bench::transformer(layers, true, Target::cuda()); });
                   }});
  cases.push_back({"transformer layers, program() for cpu", 30, [](int layers) {
                     return time_ms([&] { bench::transformer(layers, false, Target::cpu()); });
                   }});
  cases.push_back({"transformer layers, 1,000 rebinds to another length", 30, [](int layers) {
                     const Program program = bench::transformer(layers, false, Target::cpu());
                     const Launch launch = Device::open("cpu").compile(program).bind(
                         bench::transformer_inputs(program, 256, true));
                     const std::array changes = {bench::transformer_inputs(program, 1, false),
                                                 bench::transformer_inputs(program, 256, false)};
                     return time_ms([&] {
                       for (std::size_t i = 0; i < 1000; ++i) launch.rebind(changes[i % 2]);
                     });
                   }});
  cases.push_back({"recurrent steps with gradients, to cpu", 100,
                   [](int steps) { return time_ms([&] { compile(bench::recurrent_net(steps), "cpu"); }); }});
  cases.push_back({"slices of 8 MB, a run of their gradient", 256, [](int slices) {
                     const Device device = Device::open("cpu");
                     const Launch launch =
                         device.compile(bench::slices_gradient(slices, 1 << 21))
                             .bind({{"x", device.zeros(f32, {std::int64_t{1 << 21} / slices * slices})}});
                     return std::min({launch.time_ms(), launch.time_ms(), launch.time_ms()});
                   }});
  return cases;
}

void report(const Case& each) {
  alarm(max_seconds);
  try {
    each.trial(each.size / 10);  // Sets the libraries up.
    const double small = each.trial(each.size / 10);
    const double large = each.trial(each.size);
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    fmt::print("{:.0f} | {:.0f} | {:.1f} | {} |\n", small, large, large / small, usage.ru_maxrss >> 10);
  } catch (const Error& error) {
    fmt::print("refused: {} |\n", error.diagnostic().message);
  }
  std::fflush(stdout);
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> filters(words + 1, words + count);
  fmt::print("| Case | A tenth, ms | All, ms | Ratio | Peak, MiB |\n|---|---|---|---|---|\n");
  for (const Case& each : all_cases()) {
    if (!std::ranges::all_of(
            filters, [&](const std::string& word) { return each.name.find(word) != std::string::npos; }))
      continue;
    fmt::print("| {} {} | ", each.size, each.name);
    std::fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
      report(each);
      return 0;
    }
    int status = 0;
    if (waitpid(child, &status, 0) < 0 || status != 0) fmt::print("no result in {} s |\n", max_seconds);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
