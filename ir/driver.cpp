#include "ir/driver.h"

#include "ir/fault_log.h"

namespace kiln::detail {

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
  const bool on_host = a.memory->host() != nullptr && b.memory->host() != nullptr;
  if (a.bytes == 0 || b.bytes == 0 || (!on_host && a.memory != b.memory)) return false;
  // Two borrowed tensors are different allocations to us, so host memory is compared by address.
  const std::uintptr_t start_a = reinterpret_cast<std::uintptr_t>(a.memory->host()) + a.offset;
  const std::uintptr_t start_b = reinterpret_cast<std::uintptr_t>(b.memory->host()) + b.offset;
  return start_a < start_b + b.bytes && start_b < start_a + a.bytes;
}

Driver::Driver() : fault_log_(std::make_shared<FaultLog>()) {}

}  // namespace kiln::detail
