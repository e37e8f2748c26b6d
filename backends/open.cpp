#include <algorithm>
#include <cctype>

#include <fmt/core.h>
#include <kiln/device.h>
#include <kiln/error.h>

#include "backends/backends.h"
#include "ir/support/messages.h"

namespace kiln {

namespace {

[[noreturn]] void unknown_backend(std::string_view backend) {
  throw Error(ErrorCode::unknown_name, "there is no back end `" + std::string(backend) + "`",
              ir::suggest(backend, {"cpu", "vulkan", "cuda"}));
}

/// A machine may have several, or none.
std::vector<std::string> list_gpus(std::string_view backend) {
  if (backend == "vulkan") return spirv::list_devices();
  if (backend != "cuda") unknown_backend(backend);
  return ptx::list_devices();
}

bool contains_in_any_case(std::string_view text, std::string_view part) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return !std::ranges::search(text, part, {}, lower, lower).empty();
}

/// A position in `list_gpus`.
std::size_t find_gpu(std::string_view backend, const DeviceOptions& options) {
  if (!options.cpu.empty()) {
    throw Error(ErrorCode::invalid_argument, fmt::format("the `{}` back end compiles for no CPU", backend),
                "leave the CPU out, or use the `cpu` back end.");
  }
  if (options.thread_pool) {
    throw Error(ErrorCode::invalid_argument, fmt::format("the `{}` back end takes no thread pool", backend),
                "leave the pool out, or use the `cpu` back end.");
  }
  const std::string& wanted = options.device;
  if (wanted.empty()) return 0;
  const std::vector<std::string> devices = list_gpus(backend);
  // A longer number, such as 4090, is part of a name.
  const bool is_index = wanted.size() <= 2 && wanted.find_first_not_of("0123456789") == std::string::npos;
  std::string choices;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (is_index ? std::stoul(wanted) == i : contains_in_any_case(devices[i], wanted)) return i;
    choices += fmt::format("{}{} is {}", i == 0 ? "" : "; ", i, devices[i]);
  }
  throw Error(ErrorCode::unavailable, fmt::format("there is no {} device `{}`", backend, wanted),
              fmt::format("give a device's number, or part of its name: {}.", choices));
}

}  // namespace

Device Device::open(std::string_view backend, const DeviceOptions& options) {
  if (backend == "cpu") {
    if (options.device.empty()) return detail::make_device(cpu::open_driver(options));
    throw Error(ErrorCode::invalid_argument, "the `cpu` back end has no devices to choose from",
                "leave the device out, or use the `vulkan` or `cuda` back end.");
  }
  if (backend == "vulkan") return detail::make_device(spirv::open_driver(find_gpu(backend, options)));
  if (backend != "cuda") unknown_backend(backend);
  return detail::make_device(ptx::open_driver(find_gpu(backend, options), std::nullopt));
}

Device Device::adopt(const CudaStream& stream, const DeviceOptions& options) {
  return detail::make_device(ptx::open_driver(find_gpu("cuda", options), stream));
}

std::vector<std::string> Device::list(std::string_view backend) {
  try {
    if (backend == "cpu") return {open(backend).description()};
    return list_gpus(backend);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return {};
  }
}

}  // namespace kiln
