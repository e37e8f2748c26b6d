#include "ir/runtime/fault_log.h"

#include <utility>

#include <fmt/core.h>

#include "ir/support/messages.h"

namespace kiln::detail {

void finish(Job& job, const ir::Plan& plan) {
  const std::uint32_t status = job.wait();
  if (status == 0) return;
  if (status > plan.faults.size()) ir::bug(fmt::format("the status word holds the unknown code {}", status));
  throw Error(plan.faults[status - 1]);
}

FaultLog::Entry::Entry(std::shared_ptr<FaultLog> log, Job& job, const ir::Plan& plan)
    : log_(std::move(log)), job_(job), plan_(plan) {}

FaultLog::Entry::~Entry() {
  const std::scoped_lock lock(log_->mutex_);
  if (started_) log_->drain();
}

void FaultLog::Entry::note_started() {
  const std::scoped_lock lock(log_->mutex_);
  if (std::exchange(started_, true)) return;
  *log_->tail_ = this;
  log_->tail_ = &next_;
}

void FaultLog::drain() {
  while (Entry* entry = oldest_) {
    oldest_ = std::exchange(entry->next_, nullptr);
    entry->started_ = false;
    try {
      finish(entry->job_, entry->plan_);
    } catch (...) {
      if (!fault_) fault_ = std::current_exception();
    }
  }
  tail_ = &oldest_;
}

void FaultLog::throw_first() {
  const std::scoped_lock lock(mutex_);
  drain();
  if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
}

}  // namespace kiln::detail
