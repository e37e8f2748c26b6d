#pragma once

// The part of NVIDIA's driver API that we call. It is declared here and found at run time, so that kiln
// builds without a toolkit and starts without a driver.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

struct CUctx_st;
struct CUstream_st;

namespace kiln::cuda {

/// CUresult. Only the codes that are told apart have names: the driver has words for all.
enum class Result : int {  // NOLINT(performance-enum-size): the driver's ABI
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  stub_library = 34,
  device_unavailable = 46,
  no_device = 100,
  invalid_ptx = 218,
  jit_compiler_not_found = 221,
  unsupported_ptx_version = 222,
  jit_compilation_disabled = 223,
  invalid_handle = 400,
  not_found = 500,
  illegal_address = 700,
  launch_out_of_resources = 701,
  launch_timeout = 702,
  illegal_instruction = 715,
  misaligned_address = 716,
  invalid_address_space = 717,
  system_driver_mismatch = 803,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_implicit = 906,
};

using Address = std::uint64_t;
using ContextHandle = CUctx_st*;
using Stream = CUstream_st*;
using Event = struct CUevent_st*;
using ModuleHandle = struct CUmod_st*;
using Function = struct CUfunc_st*;
using GraphHandle = struct CUgraph_st*;
using GraphNode = struct CUgraphNode_st*;
using GraphInstance = struct CUgraphExec_st*;

/// CUDA_KERNEL_NODE_PARAMS_v1.
struct KernelNode {
  Function function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned dynamic_shared_bytes;
  void** arguments;
  void** extra = nullptr;
};

/// CUDA_MEMSET_NODE_PARAMS_v1.
struct FillNode {
  Address start;
  std::size_t pitch;
  unsigned value;
  unsigned element_bytes;
  std::size_t elements;
  std::size_t rows = 1;
};

// Values of CUdevice_attribute, CUfunction_attribute, CUjit_option, CUpointer_attribute and CUstream_flags.
inline constexpr int device_max_grid_x = 5;  ///< Those for y and z follow.
inline constexpr int device_multiprocessors = 16;
inline constexpr int device_capability_major = 75;
inline constexpr int device_capability_minor = 76;
inline constexpr int device_max_shared_bytes = 97;
inline constexpr int function_max_dynamic_shared_bytes = 8;
inline constexpr int jit_error_log = 5;
inline constexpr int jit_error_log_bytes = 6;
inline constexpr int pointer_device_address = 3;
inline constexpr int pointer_device_ordinal = 9;
inline constexpr unsigned stream_non_blocking = 1;

// Each is the symbol that CUDA 11.0's header stands for, which later drivers keep. Where there is a `_v2`,
// the plain name is an older function, often one with 32-bit sizes.
// clang-format off
#define KILN_CUDA_FUNCTIONS(X)                                                                             \
  X(cuInit, unsigned)                                                                                      \
  X(cuDriverGetVersion, int*)                                                                              \
  X(cuGetErrorName, Result, const char**)                                                                  \
  X(cuGetErrorString, Result, const char**)                                                                \
  X(cuDeviceGetCount, int*)                                                                                \
  X(cuDeviceGet, int*, int)                                                                                \
  X(cuDeviceGetName, char*, int, int)                                                                      \
  X(cuDeviceGetAttribute, int*, int, int)                                                                  \
  X(cuDevicePrimaryCtxRetain, ContextHandle*, int)                                                         \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                                     \
  X(cuCtxPushCurrent_v2, ContextHandle)                                                                    \
  X(cuCtxPopCurrent_v2, ContextHandle*)                                                                    \
  X(cuCtxGetDevice, int*)                                                                                  \
  X(cuStreamCreate, Stream*, unsigned)                                                                     \
  X(cuStreamGetCtx, Stream, ContextHandle*)                                                                \
  X(cuStreamIsCapturing, Stream, int*)                                                                     \
  X(cuStreamSynchronize, Stream)                                                                           \
  X(cuStreamDestroy_v2, Stream)                                                                            \
  X(cuEventCreate, Event*, unsigned)                                                                       \
  X(cuEventRecord, Event, Stream)                                                                          \
  X(cuEventElapsedTime, float*, Event, Event)                                                              \
  X(cuEventDestroy_v2, Event)                                                                              \
  X(cuMemAlloc_v2, Address*, std::size_t)                                                                  \
  X(cuMemFree_v2, Address)                                                                                 \
  X(cuPointerGetAttribute, void*, int, Address)                                                            \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, Stream)                                       \
  X(cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, Stream)                                             \
  X(cuMemcpyDtoDAsync_v2, Address, Address, std::size_t, Stream)                                           \
  X(cuMemsetD8Async, Address, unsigned char, std::size_t, Stream)                                          \
  X(cuMemsetD16Async, Address, unsigned short, std::size_t, Stream)                                        \
  X(cuMemsetD32Async, Address, unsigned, std::size_t, Stream)                                              \
  X(cuModuleLoadDataEx, ModuleHandle*, const void*, unsigned, int*, void**)                                \
  X(cuModuleGetFunction, Function*, ModuleHandle, const char*)                                             \
  X(cuModuleUnload, ModuleHandle)                                                                          \
  X(cuFuncSetAttribute, Function, int, int)                                                                \
  X(cuGraphCreate, GraphHandle*, unsigned)                                                                 \
  X(cuGraphAddKernelNode, GraphNode*, GraphHandle, const GraphNode*, std::size_t, const KernelNode*)       \
  X(cuGraphAddMemsetNode, GraphNode*, GraphHandle, const GraphNode*, std::size_t, const FillNode*,         \
    ContextHandle)                                                                                         \
  X(cuGraphInstantiate_v2, GraphInstance*, GraphHandle, GraphNode*, char*, std::size_t)                    \
  X(cuGraphLaunch, GraphInstance, Stream)                                                                  \
  X(cuGraphExecDestroy, GraphInstance)                                                                     \
  X(cuGraphDestroy, GraphHandle)                                                                           \
  X(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, \
    void**, void**)
// clang-format on

struct Api {
  /// Opens and starts the driver. Throws `unavailable` if there is none, or it has no GPU.
  Api();

  /// Throws the Error that a failure stands for. `doing` completes "CUDA could not ...", and `log` is what
  /// the driver's compiler said.
  void check(Result result, std::string_view doing, std::string_view log = {}) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is declared here
#define KILN_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
  KILN_CUDA_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

}  // namespace kiln::cuda
