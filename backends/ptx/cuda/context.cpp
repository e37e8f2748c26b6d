#include "backends/ptx/cuda/context.h"

#include <algorithm>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::cuda {

Context::Context(std::size_t index, std::optional<CudaStream> adopted)
    : card_(usable_cards(api_).at(index)), adopted_(std::move(adopted)), is_retained_(true) {
  constexpr std::string_view opening = "open the GPU";
  api_.check(api_.cuDevicePrimaryCtxRetain(&handle_, card_.handle), opening);
  try {
    const Current current(*this);
    if (adopted_) {
      adopt_stream("the primary context of " + card_.description,
                   "choose the stream's own card, or give its context to `kiln::adopt`, in <kiln/cuda.h>.");
    } else {
      api_.check(api_.cuStreamCreate(&stream_, stream_non_blocking), opening);
    }
  } catch (...) {
    api_.cuDevicePrimaryCtxRelease_v2(card_.handle);
    throw;
  }
}

Context::Context(const CudaContext& adopted)
    : adopted_(CudaStream{adopted.stream, adopted.owner}), handle_(adopted.context) {
  if (handle_ == nullptr) {
    throw Error(ErrorCode::invalid_argument, "the CUDA context to adopt is null",
                "give one, as from `cuCtxGetCurrent`, or use `Device::adopt` for a card's primary context.");
  }
  const Current current(*this);
  int device = 0;
  api_.check(api_.cuCtxGetDevice(&device), "adopt the context");
  const std::vector<Card> cards = usable_cards(api_);
  const auto found = std::ranges::find(cards, device, &Card::handle);
  if (found == cards.end()) {
    throw Error(ErrorCode::unavailable, "the context's card is too old for kiln",
                fmt::format("make the context on {}.", cards.front().description));
  }
  card_ = *found;
  adopt_stream("the context that is given with it", "create the stream while that context is current.");
}

void Context::adopt_stream(const std::string& expected, const char* fix) {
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
  throw Error(ErrorCode::device_mismatch, "the stream is not of " + expected, fix);
}

Context::~Context() {
  if (!adopted_) release([this] { api_.cuStreamDestroy_v2(stream_); });
  if (is_retained_) api_.cuDevicePrimaryCtxRelease_v2(card_.handle);
}

Context::Current::Current(const Context& context) : api_(context.api_) {
  api_.check(api_.cuCtxPushCurrent_v2(context.handle_), "use the GPU on this thread");
}

Context::Current::~Current() {
  ContextHandle popped = nullptr;
  api_.cuCtxPopCurrent_v2(&popped);
}

void Context::finish() const {
  forbid_capture("wait");
  api_.check(api_.cuStreamSynchronize(stream_), "finish its work");
}

bool Context::is_captured() const {
  int status = 0;
  if (adopted_) api_.check(api_.cuStreamIsCapturing(stream_, &status), "use the stream");
  return status != 0;
}

void Context::forbid_capture(std::string_view doing) const {
  if (!is_captured()) return;
  throw Error(
      ErrorCode::usage, fmt::format("kiln cannot {} while its stream is being captured", doing),
      "compile, upload and bind before the capture, call only `Launch::start` in it, and wait after it.");
}

}  // namespace kiln::cuda
