#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/arguments.h>
#include <kiln/compile_options.h>
#include <kiln/detail/handle.h>
#include <kiln/profile.h>
#include <kiln/program.h>
#include <kiln/target.h>
#include <kiln/tensor.h>

namespace kiln {

namespace detail {
struct Access;
class Driver;
struct ExecutableState;
struct LaunchState;
}  // namespace detail

/// A compiled program with all its arguments, scratch memory and results in place, to be run many times.
class Launch {
 public:
  /// Queues one run, behind the device's earlier ones. It need not wait, and allocates nothing but a CUDA
  /// graph.
  void start() const;
  /// Waits for the device, and throws the first fault recorded since the last wait.
  void wait() const;
  /// On the CPU, ends the run that another thread is in, and any that start before the next wait, which then
  /// throws `interrupted`. Any thread may call it, and so may a signal handler. A GPU throws `unsupported`.
  void cancel() const;
  /// Runs once and waits, as `start` and `wait` do, and returns the milliseconds that the run took. A GPU's
  /// own clock measures them, and so leaves out the cost of queuing and waiting.
  double time_ms() const;
  /// Runs so many times, waiting for each, and gives each step's median time by the device's clock.
  Profile profile(int runs = 1) const;
  /// Replaces the arguments of these names, keeps the rest, and infers params anew. Scratch memory and
  /// results that kiln allocated stay if they are large enough. If it throws, the launch is as it was.
  /// A constant buffer that it names is read again.
  void rebind(const Arguments& changes) const;
  /// The same, and moves to other scratch memory, as for `Executable::bind`.
  void rebind(const Arguments& changes, const Tensor& scratch) const;
  /// The `write` and `read_write` buffers, on the device.
  const TensorMap& outputs() const;
  /// The memory that holds what was computed from constant buffers, which other launches may share.
  std::size_t constant_bytes() const;

 private:
  friend struct detail::Access;
  explicit Launch(std::shared_ptr<detail::LaunchState> state) : state_("launch", std::move(state)) {}
  detail::Handle<detail::LaunchState> state_;
};

/// A program compiled for one device.
class Executable {
 public:
  /// Runs once and returns the results as host tensors, as `evaluate` does. Tensors may be on the host or
  /// on this device, and none is changed.
  TensorMap run(const Arguments& arguments) const;
  /// Prepares runs that work in place on tensors of this device. A `write` buffer that is not given is
  /// allocated. Constant buffers must hold their values by now: the kernels that depend only on them run
  /// here, unless they have run on the same tensors for another launch.
  Launch bind(const Arguments& arguments) const;
  /// The same, on the caller's scratch memory: a contiguous tensor of this device, of any type, aligned to 16
  /// bytes. Nothing in it lasts from one run to the next, so launches that do not run at once may share it.
  Launch bind(const Arguments& arguments, const Tensor& scratch) const;
  /// The scratch memory that these arguments need. Tensors may be left out, if the params are given.
  std::size_t scratch_bytes(const Arguments& arguments) const;

 private:
  friend struct detail::Access;
  explicit Executable(std::shared_ptr<const detail::ExecutableState> state)
      : state_("compiled program", std::move(state)) {}
  detail::Handle<const detail::ExecutableState> state_;
};

/// The caller's threads, for the CPU device to compile and run on.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  virtual ~ThreadPool() = default;

  /// How many tasks it can run at once. It is asked once, when the device is opened.
  virtual int size() const = 0;
  /// Calls `task(0)` to `task(count - 1)`, and returns when they all have. `count` is at most `size()`. Tasks
  /// never throw or wait for each other, so they may run on any threads, in any order, even one by one.
  virtual void parallel_for(int count, const std::function<void(int)>& task) = 0;
};

struct DeviceOptions {
  int threads = 0;  ///< For the CPU. 0 means every core that the process may use.
  /// For Vulkan and CUDA: a position in `Device::list`, such as "1", or part of a name there, in any case.
  /// Empty means the first.
  std::string device = {};
  /// For the CPU: the processor to tile and compile for, as LLVM names it, such as "x86-64-v3" for AVX2. The
  /// host must have all of its instructions. Empty means the host's.
  std::string cpu = {};
  /// For the CPU: with it, the device starts no thread. `threads`, unless 0, limits how many tasks it makes.
  std::shared_ptr<ThreadPool> thread_pool = {};
};

/// A stream of the caller's, for `Device::adopt`.
struct CudaStream {
  void* handle = nullptr;                  ///< A `cudaStream_t` or `CUstream`. Null is the default stream.
  std::shared_ptr<const void> owner = {};  ///< If given, it is held as long as the device is open.
};

/// How a device's floats depart from IEEE 754. With every field true it gives the reference's bits.
struct Numerics {
  bool fused_fma = true;
  bool keeps_subnormals = true;
  bool exact_division = true;  ///< Square roots too.
};

/// Something that runs programs. It stays open while a copy of it, or a tensor or program on it, lives.
class Device {
 public:
  /// Opens "cpu", "vulkan" or "cuda". Throws `unavailable` if this machine has no such device.
  static Device open(std::string_view backend, const DeviceOptions& options = {});
  /// A CUDA device that queues all its work on the caller's stream, which must outlive it. The stream must be
  /// of the primary context, as the CUDA runtime's are, of the card that `options` chooses.
  static Device adopt(const CudaStream& stream, const DeviceOptions& options = {});
  /// The description of each device of a back end, the default first: a GPU if there is one. It is empty if
  /// the back end is absent.
  static std::vector<std::string> list(std::string_view backend);

  /// The back end's name, as given to `open`.
  std::string name() const;
  /// The hardware or driver, in words.
  std::string description() const;
  Target target() const;
  Numerics numerics() const;
  /// The largest buffer that a kernel can use. The CPU and CUDA give the greatest value: only memory limits
  /// them.
  std::uint64_t max_buffer_bytes() const;

  /// A dense tensor of zeros on this device.
  Tensor zeros(DType type, Shape shape) const;
  /// A dense copy of `tensor` on this device.
  Tensor upload(const Tensor& tensor) const;
  /// As `Tensor::borrow`, for memory of this device. Vulkan has its own, in <kiln/vulkan.h>.
  Tensor borrow(const ExternalMemory& memory, DType type, Shape shape, Shape strides = {},
                std::int64_t offset = 0) const;

  Executable compile(const Program& program, const CompileOptions& options = {}) const;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<detail::Driver> driver) : driver_("device", std::move(driver)) {}
  detail::Handle<detail::Driver> driver_;
};

}  // namespace kiln
