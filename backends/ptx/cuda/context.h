#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include <kiln/cuda.h>

#include "backends/ptx/cuda/card.h"

namespace kiln::cuda {

/// An open card: its primary context, which it shares with the process's other users of CUDA, or a context of
/// the caller's; and one stream for all its work, which is its own or the caller's. Any thread may use it.
class Context {
 public:
  /// `index` is a position in `usable_cards`.
  Context(std::size_t index, std::optional<CudaStream> adopted);
  explicit Context(const CudaContext& adopted);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Api& api() const { return api_; }
  const Card& card() const { return card_; }
  ContextHandle handle() const { return handle_; }
  Stream stream() const { return stream_; }

  /// Makes the context this thread's own while it lives, and then gives back the one that the caller had.
  class Current {
   public:
    explicit Current(const Context& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Api& api_;
  };

  /// Hold it to queue steps that those of another thread must not come between.
  std::mutex& queue_mutex() const { return queue_mutex_; }
  // For these three the context must be current.

  /// Waits for all that is queued.
  void finish() const;
  /// Whether the caller is capturing the stream into a graph.
  bool is_captured() const;
  /// Throws if so, before a call that would spoil the capture or become part of it. `doing` completes "kiln
  /// cannot ...".
  void forbid_capture(std::string_view doing) const;

  /// For a destructor: waits, then calls `action` with the context current. Failures are ignored, since they
  /// mean that the context is lost or the process is ending, and all that it held has gone with it.
  template <class Action>
  void release(Action action) const noexcept {
    if (api_.cuCtxPushCurrent_v2(handle_) != Result::success) return;
    api_.cuStreamSynchronize(stream_);
    action();
    ContextHandle popped = nullptr;
    api_.cuCtxPopCurrent_v2(&popped);
  }

 private:
  void adopt_stream(const std::string& expected, const char* fix);

  Api api_;
  Card card_;
  std::optional<CudaStream> adopted_;
  ContextHandle handle_ = nullptr;
  bool is_retained_ = false;
  Stream stream_ = nullptr;
  mutable std::mutex queue_mutex_;
};

using ContextRef = std::shared_ptr<const Context>;

}  // namespace kiln::cuda
