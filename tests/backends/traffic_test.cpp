// The library's GPU tilings, held to the memory report.

#include <algorithm>
#include <set>

#include <doctest/doctest.h>
#include <kiln/emit.h>
#include <kiln/memory_report.h>

#include "tests/backends/ptxas.h"
#include "tests/backends/workloads.h"

namespace kiln::test {
namespace {

MemoryReport report_on(const Workload& workload, DType type) {
  const OpProgram op = workload.built_for(Target::cuda(), type);
  TensorMap inputs;
  for (const auto& [name, dims] : workload.inputs) {
    Shape shape;
    for (std::size_t at = 0; at < dims.size(); at = std::min(dims.find(',', at), dims.size()) + 1)
      shape.push_back(std::stol(dims.substr(at)));
    inputs.set(name, Tensor(type, shape));
  }
  return memory_report(op.program(), op.arguments(to_inputs(inputs)),
                       {.joined_for = Target::cuda(), .sample = 2});
}

void check_traffic(const Workload& workload, DType type) {
  // By op and array, the buffers that are read before a main loop or written after it.
  const std::set<std::string> outside_loops = {"conv2d_backward weight", "conv2d_backward grad_input",
                                               "gated_delta initial",    "gated_delta state",
                                               "attention q in f16",     "attention out in f16"};
  const MemoryReport report = report_on(workload, type);
  CHECK_GE(report.accesses.size(), 2);
  for (const MemoryAccess& access : report.accesses) {
    const std::string name = workload.op + " " + access.array;
    if (outside_loops.contains(name) || outside_loops.contains(fmt::format("{} in {}", name, name_of(type))))
      continue;
    INFO(fmt::format("{} of {}, in {} at {}:{}", name, name_of(type), access.kernel, access.location.file,
                     access.location.line));
    // A tap shifts a run of pixels off the sectors, so that each run may take one more.
    const bool is_shifted = name == "conv2d_backward input" || name == "conv2d_backward grad_out";
    CHECK_LE(access.wasted / access.requests, is_shifted ? 1.5 : 0);
  }
}

TEST_CASE("the benchmark's main loops have no bank conflicts, and waste no sectors") {
  for (const Workload& workload : headline_workloads()) check_traffic(workload, f32);
}

TEST_CASE("in f16 its products use the matrix units, spill nothing, and waste no more") {
  for (const Workload& workload : headline_workloads()) {
    if (workload.op != "matmul" && workload.op != "attention" && workload.op != "conv2d_backward") continue;
    INFO(workload.op);
    const std::string ptx = to_ptx(workload.built_for(Target::cuda(), f16).program());
    CHECK(has(ptx, "mma.sync"));
    CHECK_EQ(occurrences(assemble(ptx, "sm_90", true), " 0 bytes spill stores"), occurrences(ptx, ".entry "));
    check_traffic(workload, f16);
  }
}

}  // namespace
}  // namespace kiln::test
