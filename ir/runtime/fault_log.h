#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "ir/runtime/driver.h"

namespace kiln::detail {

/// Waits for a job, and throws the fault that its status word names, if any.
void finish(Job& job, const ir::Plan& plan);

/// The jobs of one device that have been started and not yet waited for, so that a fault in any of them
/// surfaces at the next wait or read, even after its Launch is gone.
class FaultLog {
 public:
  /// Enrols a job for as long as this lives.
  class Entry {
   public:
    Entry(std::shared_ptr<FaultLog> log, Job& job, const ir::Plan& plan);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    /// Allocates nothing.
    void note_started();
    FaultLog& log() const { return *log_; }

   private:
    friend class FaultLog;
    std::shared_ptr<FaultLog> log_;
    Job& job_;
    const ir::Plan& plan_;
    bool started_ = false;
    Entry* next_ = nullptr;
  };

  /// Waits for every started job, and throws the first fault since the last call.
  void throw_first();

 private:
  /// The caller holds the mutex.
  void drain();

  std::mutex mutex_;
  Entry* oldest_ = nullptr;
  Entry** tail_ = &oldest_;
  std::exception_ptr fault_;
};

}  // namespace kiln::detail
