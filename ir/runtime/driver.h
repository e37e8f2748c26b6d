#pragma once

// What a back end implements to be a Device. Checking arguments, the plan, scratch memory and turning the
// status word into an Error are done once, in device.cpp. Any of these may be called from any thread.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <kiln/device.h>

#include "ir/launch/plan.h"

namespace kiln::detail {

class FaultLog;
struct Region;

class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

/// One allocation. Reads and writes are ordered after the work already queued on its device.
class Memory : public Interface {
 public:
  explicit Memory(ExternalMemory extent) : extent_(std::move(extent)) {}
  /// Memory that has no address.
  explicit Memory(std::size_t bytes) : Memory(ExternalMemory(static_cast<void*>(this), bytes), 0) {}
  /// The same, from `offset` on in a buffer that its API knows by the extent's handle, such as a VkBuffer.
  Memory(ExternalMemory extent, std::uint64_t offset)
      : extent_(std::move(extent)), offset_in_handle_(offset) {}

  std::size_t size() const { return extent_.bytes_; }
  /// On the host or on a CUDA card; otherwise 0.
  std::uintptr_t address() const {
    return offset_in_handle_ ? 0 : reinterpret_cast<std::uintptr_t>(handle());
  }
  /// The address space that it is in, and where it starts there. Two borrowed tensors are different
  /// allocations to us, so this tells whether they overlap. A space of 0 is the host's.
  std::pair<std::uintptr_t, std::uint64_t> place() const;
  bool is_read_only() const { return extent_.is_read_only_; }
  /// Whether it keeps what it points to alive, so that nothing else can come to lie there.
  bool has_owner() const { return extent_.owner_ != nullptr; }
  /// Its address if it is ordinary host memory, which the CPU device works on; otherwise null.
  virtual std::byte* host() const { return nullptr; }
  /// The device that allocated or borrowed it, which it keeps open; null for a plain host tensor.
  virtual Driver* driver() const { return nullptr; }
  virtual void read(std::size_t offset, std::span<std::byte> into) const = 0;
  virtual void write(std::size_t offset, std::span<const std::byte> from) = 0;
  /// Writes `from`, which is memory of the same device. Unless a device can do better, it goes by the host.
  virtual void copy(std::size_t offset, const Region& from);

  /// Says that a device which did not allocate this host memory writes it.
  void watch(std::shared_ptr<FaultLog> log);
  /// Waits for its device's launches, and throws their first fault.
  void throw_recorded_fault() const;

 protected:
  void* handle() const { return extent_.handle_; }

 private:
  ExternalMemory extent_;
  std::optional<std::uint64_t> offset_in_handle_;
  mutable std::mutex watch_mutex_;
  std::shared_ptr<FaultLog> watched_;
};

/// Zeroed host memory, aligned to 64 bytes; `owner` may be null.
std::shared_ptr<Memory> allocate_host(std::size_t bytes, std::shared_ptr<Driver> owner);
std::shared_ptr<Memory> borrow_host(const ExternalMemory& memory, std::shared_ptr<Driver> owner);

/// A buffer's memory in one run. The offset is any multiple of the element's size.
struct Region {
  std::shared_ptr<Memory> memory;
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

bool overlap(const Region& a, const Region& b);

/// The recorded steps of one schedule. Destroying it waits for its runs.
class Job : public Interface {
 public:
  virtual void start() = 0;
  /// Starts a run. A device with a clock of its own waits for it, and returns its milliseconds. The status
  /// word is left for `wait`.
  virtual std::optional<double> start_timed() {
    start();
    return std::nullopt;
  }
  /// Runs once and waits, and returns the milliseconds of each step. The status word is left for `wait`.
  virtual std::vector<double> time_steps() = 0;
  /// Moves to another schedule of the same code and to other buffers, as Code::prepare takes them, without
  /// allocating. Runs that are queued must not notice. If it throws, or returns false to have a new job
  /// prepared in its place, it has changed nothing.
  virtual bool rebind(const ir::Schedule& /*schedule*/, std::span<const Region> /*buffers*/) { return false; }
  /// Ends its runs soon, and makes the next `wait` throw. Throws `unsupported`, unless the back end can.
  virtual void cancel();
  /// Waits for this job's runs, then returns its status word and clears it. A status that is not one of the
  /// plan's, such as a driver's limit, is thrown instead.
  virtual std::uint32_t wait() = 0;
};

class Code : public Interface {
 public:
  virtual const ir::Plan& plan() const = 0;
  /// `buffers` is by binding number, scratch included. The job keeps them, but not this Code, alive.
  virtual std::unique_ptr<Job> prepare(const ir::Schedule& schedule,
                                       std::span<const Region> buffers) const = 0;
};

/// Where a CUDA device's work goes, as other libraries name it.
struct CudaQueue {
  int ordinal = 0;
  void* stream = nullptr;
};

class Driver : public Interface, public std::enable_shared_from_this<Driver> {
 public:
  Driver();

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;
  virtual Target target() const = 0;
  virtual Numerics numerics() const { return {}; }
  virtual std::uint64_t max_buffer_bytes() const { return UINT64_MAX; }
  /// Zeroed. `bytes` may be 0.
  virtual std::shared_ptr<Memory> allocate(std::size_t bytes) = 0;
  /// Throws `unsupported`, unless the back end can.
  virtual std::shared_ptr<Memory> borrow(const ExternalMemory& memory);
  virtual std::optional<CudaQueue> cuda_queue() const { return std::nullopt; }
  /// Waits for all that is queued there, so that others may use the device's memory.
  virtual void finish() const {}
  /// Lowers and compiles. Throws `unsupported`, with the figure or the feature, if the device cannot run it.
  virtual std::unique_ptr<Code> compile(const ir::Module& module, const CompileOptions& options) = 0;

  const std::shared_ptr<FaultLog>& fault_log() const { return fault_log_; }

 private:
  std::shared_ptr<FaultLog> fault_log_;
};

Device make_device(std::shared_ptr<Driver> driver);
Driver& driver_of(const Device& device);
/// A tensor on memory that a back end has borrowed, with the checks of `Device::borrow`.
Tensor make_tensor(std::shared_ptr<Memory> memory, DType type, Shape shape, Shape strides,
                   std::int64_t offset);
/// `Launch::rebind` may put another job in its place.
Job& job_of(const Launch& launch);
/// Says that the launch runs without `start`, so that the device's next wait or read calls its Job::wait.
void note_started(const Launch& launch);
/// As Executable::run, but the results are left where they lie, on the device.
TensorMap run_on_device(const Executable& executable, const Arguments& arguments);

}  // namespace kiln::detail
