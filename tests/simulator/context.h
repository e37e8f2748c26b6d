#pragma once

// What the stand-in driver keeps for a card, and the rules of NVIDIA's "CUDA Driver API" for using it.

#include <deque>
#include <functional>
#include <list>
#include <optional>

#include "tests/simulator/machine.h"

namespace simulator {

/// Work runs as late as it may, when its stream is waited for, so that a missing wait shows.
struct Stream {
  std::deque<std::function<void()>> queued;
  /// During a capture, how much of `queued` came before it.
  std::optional<std::size_t> capture_start = {};
};

/// Captured work. One type serves for a graph and for its instance.
struct Graph {
  std::deque<std::function<void()>> work;
};

struct Event {
  int queued = 0;
  std::optional<double> milliseconds = {};  ///< Once its stream has reached it.
};

struct LoadedModule;

struct Function {
  LoadedModule* module;
  Kernel kernel;
  std::size_t static_shared_bytes = 0;
  std::size_t dynamic_shared_limit = 0;
};

struct LoadedModule {
  std::list<Function> functions;
  int queued = 0;  ///< Launches of them, in a stream or a graph.
};

/// 86 for sm_86.
std::size_t shared_limit_of(int capability);
inline constexpr Dim3 grid_limits = {0x7fff'ffff, 65535, 65535};

inline void require(bool holds, Status status, const char* otherwise) {
  if (!holds) throw Fault(status, otherwise);
}

/// The object that a handle names, if that is one of these.
template <class Object>
Object& live(std::list<Object>& objects, const Object* handle) {
  for (Object& object : objects) {
    if (&object == handle) return object;
  }
  throw Fault(Status::invalid_handle, "the handle is not a live one of the current context");
}

/// A card's primary context.
struct Context {
  int capability = 0;
  int references = 0;
  GlobalMemory memory = {};
  std::list<Stream> streams = {};
  Stream default_stream = {};
  std::list<Event> events = {};
  std::list<LoadedModule> modules = {};
  std::list<Graph> graphs = {};
  /// After a kernel has failed, so does everything else.
  std::optional<Fault> lost = {};

  /// Null and CU_STREAM_LEGACY name the default stream.
  Stream& stream(Stream* handle);
  /// Nothing may wait or allocate while any stream is captured.
  void forbid_in_capture() const;
  void finish(Stream& stream);
  LoadedModule& load(std::string_view text, int driver_version, bool allows_inexact);
  Function& function(const Function* handle);
  void launch(Function& function, Launch launch, Stream& stream, void* const* params);
};

}  // namespace simulator
