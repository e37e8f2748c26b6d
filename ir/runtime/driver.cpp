#include "ir/runtime/driver.h"

#include "ir/runtime/fault_log.h"

namespace kiln::detail {

void Memory::copy(std::size_t offset, const Region& from) {
  const std::shared_ptr<Memory> staging = allocate_host(from.bytes, nullptr);
  from.memory->read(from.offset, {staging->host(), from.bytes});
  write(offset, {staging->host(), from.bytes});
}

void Memory::watch(std::shared_ptr<FaultLog> log) {
  const std::scoped_lock lock(watch_mutex_);
  watched_ = std::move(log);
}

void Memory::throw_recorded_fault() const {
  std::unique_lock lock(watch_mutex_);
  std::shared_ptr<FaultLog> log = watched_;
  lock.unlock();
  if (!log && driver() != nullptr) log = driver()->fault_log();
  if (log) log->throw_first();
}

std::pair<std::uintptr_t, std::uint64_t> Memory::place() const {
  if (offset_in_handle_) return {reinterpret_cast<std::uintptr_t>(handle()), *offset_in_handle_};
  return {host() != nullptr || address() == 0 ? 0 : 1, address()};
}

bool overlap(const Region& a, const Region& b) {
  if (a.bytes == 0 || b.bytes == 0) return false;
  const auto [space_a, start_a] = a.memory->place();
  const auto [space_b, start_b] = b.memory->place();
  return space_a == space_b && start_a + a.offset < start_b + b.offset + b.bytes &&
         start_b + b.offset < start_a + a.offset + a.bytes;
}

void Job::cancel() {
  throw Error(ErrorCode::unsupported, "only a launch on the CPU can be cancelled",
              "wait for it, and give a GPU less work in each launch.");
}

Driver::Driver() : fault_log_(std::make_shared<FaultLog>()) {}

std::shared_ptr<Memory> Driver::borrow(const ExternalMemory& /*memory*/) {
  throw Error(ErrorCode::unsupported, "the " + name() + " device cannot borrow memory",
              "copy the tensor to it with `Device::upload`.");
}

}  // namespace kiln::detail
