// The library's GPU tilings, held to the memory report.

#include <algorithm>
#include <map>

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
  const MemoryReport report = report_on(workload, type);
  for (const MemoryAccess& access : report.accesses) {
    INFO(workload.op, " of ", std::string(name_of(type)), ", ", access.kernel, ": ", access.kind, " ",
         access.array, " at ", access.location.file, ":", access.location.line, ", ways ",
         access.bank_conflict_ways.value_or(0), ", sectors ", access.sectors_per_request.value_or(0),
         ", requests ", access.requests, ", wasted ", access.wasted);
    CHECK_EQ(access.wasted, 0);
  }
}

TEST_CASE("the benchmark's ops have no bank conflicts, and waste no sectors") {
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
