#include "backends/ptx/cuda/api.h"

#include <dlfcn.h>

#include <string>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/support/messages.h"

namespace kiln::cuda {

namespace {

constexpr const char* install_driver =
    "install NVIDIA's driver, release 450 or later (no toolkit is needed), or use the `cpu` or `vulkan` back "
    "end.";

void* open_library() {
  // It is never closed: the driver starts threads of its own.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) return library;
  throw Error(ErrorCode::unavailable, "NVIDIA's driver, libcuda.so.1, is not installed", install_driver);
}

void* find(void* library, const char* name) {
  if (void* function = dlsym(library, name)) return function;
  throw Error(ErrorCode::unavailable, fmt::format("NVIDIA's driver is too old: it has no {}", name),
              install_driver);
}

/// "out of memory (CUDA_ERROR_OUT_OF_MEMORY)"
std::string describe(const Api& api, Result result) {
  const char* name = nullptr;
  const char* words = nullptr;
  if (api.cuGetErrorName(result, &name) == Result::success &&
      api.cuGetErrorString(result, &words) == Result::success) {
    return fmt::format("{} ({})", words, name);
  }
  return fmt::format("error {}", static_cast<int>(result));
}

}  // namespace

Api::Api() {
  void* const library = open_library();
// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is a member's
#define KILN_LOAD(name, ...) name = reinterpret_cast<decltype(name)>(find(library, #name));
  KILN_CUDA_FUNCTIONS(KILN_LOAD)
#undef KILN_LOAD
  check(cuInit(0), "start");
}

void Api::check(Result result, std::string_view doing, std::string_view log) const {
  if (result == Result::success) return;
  const std::string message =
      fmt::format("CUDA could not {}: {}{}{}", doing, describe(*this, result), log.empty() ? "" : "\n", log);
  const auto error = [&](ErrorCode code, const char* fix) { return Error(code, message, fix); };
  switch (result) {
    case Result::out_of_memory:
      throw error(ErrorCode::out_of_memory, "use smaller tensors, or release some that are on the device.");
    case Result::stub_library:
      throw error(ErrorCode::unavailable,
                  "this libcuda is a toolkit's stub: take its `stubs` folder out of LD_LIBRARY_PATH.");
    case Result::no_device:
      throw error(ErrorCode::unavailable,
                  "see that `nvidia-smi` lists a GPU and CUDA_VISIBLE_DEVICES does not hide it, or use the "
                  "`cpu` or `vulkan` back end.");
    case Result::device_unavailable:
      throw error(ErrorCode::unavailable,
                  "wait for the process that has the GPU to itself, or choose another device.");
    case Result::system_driver_mismatch:
      throw error(ErrorCode::unavailable,
                  "the driver's library and kernel module differ: restart the machine.");
    case Result::jit_compiler_not_found:
      throw error(ErrorCode::unavailable, "install the driver's libnvidia-ptxjitcompiler.");
    case Result::jit_compilation_disabled: throw error(ErrorCode::unavailable, "unset CUDA_DISABLE_PTX_JIT.");
    case Result::unsupported_ptx_version:
      throw error(ErrorCode::unsupported, "update the driver, or compile for an older architecture.");
    case Result::launch_out_of_resources:
      throw error(ErrorCode::unsupported, "make the workgroup or its private arrays smaller.");
    case Result::capture_unsupported:
    case Result::capture_invalidated:
    case Result::capture_implicit:
      throw error(ErrorCode::usage,
                  "end the stream's capture; within one, only start launches that are bound.");
    // After either of these two the driver refuses all further work.
    case Result::launch_timeout:
      throw error(ErrorCode::unsupported,
                  "split the work into shorter kernels, or use a GPU that drives no display; then start the "
                  "process again.");
    case Result::illegal_address:
      throw error(ErrorCode::out_of_bounds,
                  "start the process again, and compile without `unchecked` to see which access it is.");
    case Result::invalid_value:
    case Result::invalid_ptx:
    case Result::invalid_handle:
    case Result::not_found:
    case Result::illegal_instruction:
    case Result::misaligned_address:
    case Result::invalid_address_space: ir::bug(message);
    default:
      throw error(ErrorCode::unavailable,
                  "see that `nvidia-smi` works and start the process again, or use another back end.");
  }
}

}  // namespace kiln::cuda
