#pragma once

// Kiln in the caller's CUDA context, on the caller's stream. It destroys neither.

#include <memory>

#include <kiln/device.h>

// A `CUcontext` points to the first, and a `CUstream` or `cudaStream_t` to the second.
struct CUctx_st;
struct CUstream_st;

namespace kiln {

/// A context of the caller's, primary or not, and a stream of it.
struct CudaContext {
  CUctx_st* context = nullptr;
  CUstream_st* stream = nullptr;           ///< Null is the context's default stream.
  std::shared_ptr<const void> owner = {};  ///< If given, it is held as long as the device is open.
};

/// A device on the context's card that queues all its work on the stream. The handles must outlive it.
/// `Device::borrow` takes the context's memory, and the stream may be captured around `Launch::start`.
Device adopt(const CudaContext& context);

/// Says that a CUDA graph which captured this launch has been queued on the adopted stream. As after `start`,
/// the next wait or read then throws its fault.
void note_replayed(const Launch& launch);

}  // namespace kiln
