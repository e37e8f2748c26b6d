#include "backends/ptx/cuda/context.h"

#include <kiln/error.h>

namespace kiln::cuda {

Context::Context(std::size_t index, std::optional<CudaStream> adopted)
    : card_(usable_cards(api_).at(index)), adopted_(std::move(adopted)) {
  constexpr std::string_view opening = "open the GPU";
  api_.check(api_.cuDevicePrimaryCtxRetain(&handle_, card_.handle), opening);
  try {
    const Current current(*this);
    adopted_ ? adopt_stream() : api_.check(api_.cuStreamCreate(&stream_, stream_non_blocking), opening);
  } catch (...) {
    api_.cuDevicePrimaryCtxRelease_v2(card_.handle);
    throw;
  }
}

void Context::adopt_stream() {
  stream_ = static_cast<Stream>(adopted_->handle);
  // CU_STREAM_PER_THREAD would be another stream on each thread that waits for the device.
  if (reinterpret_cast<std::uintptr_t>(stream_) == 2) {
    throw Error(ErrorCode::invalid_argument, "a thread's own default stream cannot be adopted",
                "give a stream that was created, or null for the legacy default stream.");
  }
  ContextHandle home = nullptr;
  const Result result = api_.cuStreamGetCtx(stream_, &home);
  if (result != Result::invalid_handle) api_.check(result, "adopt the stream");
  if (home == handle_) return;
  throw Error(
      ErrorCode::device_mismatch, "the stream is not of the primary context of " + card_.description,
      "choose the stream's own card, and create the stream with the CUDA runtime or in that context.");
}

Context::~Context() {
  if (!adopted_) release([this] { api_.cuStreamDestroy_v2(stream_); });
  api_.cuDevicePrimaryCtxRelease_v2(card_.handle);
}

Context::Current::Current(const Context& context) : api_(context.api_) {
  api_.check(api_.cuCtxPushCurrent_v2(context.handle_), "use the GPU on this thread");
}

Context::Current::~Current() {
  ContextHandle popped = nullptr;
  api_.cuCtxPopCurrent_v2(&popped);
}

void Context::finish() const { api_.check(api_.cuStreamSynchronize(stream_), "finish its work"); }

}  // namespace kiln::cuda
