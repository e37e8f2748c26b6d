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

bool overlap(const Region& a, const Region& b) {
  // Two borrowed tensors are different allocations to us, so memory that has an address is compared by it.
  const bool by_address = a.memory->address() != 0 && b.memory->address() != 0 &&
                          (a.memory->host() == nullptr) == (b.memory->host() == nullptr);
  if (a.bytes == 0 || b.bytes == 0 || (!by_address && a.memory != b.memory)) return false;
  const std::uintptr_t start_a = a.memory->address() + a.offset;
  const std::uintptr_t start_b = b.memory->address() + b.offset;
  return start_a < start_b + b.bytes && start_b < start_a + a.bytes;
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
