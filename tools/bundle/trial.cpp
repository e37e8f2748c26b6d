#include "tools/bundle/trial.h"

#include <algorithm>

#include <fmt/core.h>
#include <kiln/error.h>

#include "tools/bundle/case.h"

namespace kiln::bundle {

namespace {

Outcome judge(const Case& each, const TensorMap& results) {
  if (!each.fault.empty()) return {Status::failed, "it does not report " + each.fault};
  if (const auto difference = compare(results, each.expected, each.tolerance))
    return {Status::failed, difference->message};
  return {Status::passed};
}

double bytes_of(const Tensor& tensor) { return static_cast<double>(tensor.size() * size_of(tensor.dtype())); }

Outcome benchmark(const Device& device, const Executable& executable, const Case& each) {
  constexpr double warm_up_ms = 50;
  constexpr double measure_ms = 250;
  constexpr std::size_t most_runs = 1000;
  double bytes = 0;
  Arguments arguments = each.all_arguments();
  for (Argument& argument : arguments) {
    Tensor* tensor = std::get_if<Tensor>(&argument.value);
    if (tensor == nullptr) continue;
    *tensor = device.upload(*tensor);
    bytes += bytes_of(*tensor);
  }
  const Launch launch = executable.bind(arguments);
  for (const auto& [name, tensor] : launch.outputs()) bytes += bytes_of(tensor);
  const double first = launch.time_ms();
  Outcome outcome = judge(each, sample(launch.outputs()));
  if (outcome.status != Status::passed) return outcome;

  // A run of seconds, as on a device that is no GPU, is not repeated.
  std::vector<double> times;
  double spent = 0;
  for (std::size_t run = 0; first < 1000 && run < 2 * most_runs && spent < warm_up_ms + measure_ms; ++run) {
    const double time = launch.time_ms();
    if (spent >= warm_up_ms || run >= most_runs) times.push_back(time);
    spent += time;
  }
  if (times.empty()) times.push_back(spent > 0 ? spent : first);
  std::ranges::sort(times);
  return {Status::passed, "", times[times.size() / 2], bytes};
}

}  // namespace

Outcome try_case(PackedDevice& device, const std::filesystem::path& folder) {
  Case each;
  try {
    each = read_case(folder);
    const Executable executable = device.load(folder, parse(each.text), each.options);
    if (each.is_benchmark()) return benchmark(device.device(), executable, each);
    return judge(each, executable.run(each.arguments));
  } catch (const Error& error) {
    // A check's report has a place in the program; the driver's report of a stray access has none.
    if (name_of(error.code()) == each.fault && error.diagnostic().location.line != 0) return {Status::passed};
    const bool is_refusal =
        error.code() == ErrorCode::unsupported && !error.diagnostic().message.starts_with("CUDA");
    return {is_refusal ? Status::unsupported : Status::failed,
            fmt::format("{}: {}", name_of(error.code()), error.diagnostic().message)};
  }
}

}  // namespace kiln::bundle
