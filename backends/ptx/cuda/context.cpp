#include "backends/ptx/cuda/context.h"

namespace kiln::cuda {

Context::Context(std::size_t index) : card_(usable_cards(api_).at(index)) {
  constexpr std::string_view opening = "open the GPU";
  api_.check(api_.cuDevicePrimaryCtxRetain(&handle_, card_.handle), opening);
  try {
    const Current current(*this);
    api_.check(api_.cuStreamCreate(&stream_, stream_non_blocking), opening);
  } catch (...) {
    api_.cuDevicePrimaryCtxRelease_v2(card_.handle);
    throw;
  }
}

Context::~Context() {
  release([this] { api_.cuStreamDestroy_v2(stream_); });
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
