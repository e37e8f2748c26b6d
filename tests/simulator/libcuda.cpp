// A stand-in for NVIDIA's libcuda.so.1, which runs PTX on the simulator. It has only the functions that kiln
// and the tests of its exports call. The environment sets it up, and is read anew at each call:
//
//   KILN_SIMULATED_CARDS    compute capabilities; "90,75,80,120" if it is not set
//   KILN_SIMULATED_DRIVER   the driver's version; "13000" if it is not set
//   KILN_SIMULATED_FAILURE  a function and the code that it is to return, such as "cuLaunchKernel=701"
//   KILN_SIMULATED_INEXACT  "1" accepts the approximate instructions that other compilers use

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>

#include "tests/simulator/context.h"

using namespace simulator;

namespace {

struct State {
  std::mutex mutex;
  bool is_initialized = false;
  std::map<int, Context> contexts;
};

/// Never destroyed: a caller's own statics may outlive ours.
State& state() {
  static auto& only = *new State;
  return only;
}

// Neither has a destructor, since a caller may use the driver after those of its thread have run.
thread_local struct {
  std::array<Context*, 16> contexts;
  std::size_t depth;
} stack;
thread_local std::array<char, 1024> last_error;

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

std::vector<int> cards() {
  std::vector<int> capabilities;
  if (setting("CUDA_VISIBLE_DEVICES", "all").empty()) return capabilities;
  std::istringstream list(setting("KILN_SIMULATED_CARDS", "90,75,80,120"));
  for (std::string item; std::getline(list, item, ',');) capabilities.push_back(std::stoi(item));
  return capabilities;
}

int driver_version() { return std::stoi(setting("KILN_SIMULATED_DRIVER", "13000")); }

/// A device's handle is not its ordinal, so that a caller must ask for it.
constexpr int first_device = 100;

int capability_of(int device) {
  const std::vector<int> all = cards();
  const auto index = static_cast<std::size_t>(device - first_device);
  require(index < all.size(), Status::invalid_device, "there is no such device");
  return all[index];
}

Context& retained(const Context* handle) {
  for (auto& [device, context] : state().contexts) {
    if (&context == handle) return context;
  }
  throw Fault(Status::invalid_context, "no live context is current on this thread");
}

Context& current() { return retained(stack.depth == 0 ? nullptr : stack.contexts[stack.depth - 1]); }

Status call(std::string_view name, const std::function<void()>& body) {
  const std::scoped_lock lock(state().mutex);
  try {
    const std::string failure = setting("KILN_SIMULATED_FAILURE", "");
    if (failure.starts_with(name) && failure[name.size()] == '=')
      throw Fault(static_cast<Status>(std::stoi(failure.substr(name.size() + 1))),
                  "a failure that was asked for");
    require(state().is_initialized || name == "cuInit" || name == "cuDriverGetVersion",
            Status::not_initialized, "cuInit has not been called");
    body();
    return Status::success;
  } catch (const Fault& fault) {
    std::snprintf(last_error.data(), last_error.size(), "simulated: %s", fault.what());
    return fault.status;
  }
}

Status in_context(std::string_view name, const std::function<void(Context&)>& body) {
  return call(name, [&] {
    Context& context = current();
    if (context.lost) throw Fault(*context.lost);
    body(context);
  });
}

/// A destructor ignores what it is told, so a broken rule ends the process.
Status release(const char* name, const std::function<void()>& body) {
  const Status status = call(name, body);
  if (status == Status::success) return status;
  std::fprintf(stderr, "%s: %s\n", name, last_error.data());
  std::abort();
}

/// Nothing promises that releasing waits for the work that may still use it.
template <class Object>
Status destroy(const char* name, std::list<Object> Context::* objects, const Object* handle) {
  return release(name, [&] {
    Context& context = current();
    require(live(context.*objects, handle).queued == 0 || context.lost, Status::invalid_value,
            "queued work still uses it");
    (context.*objects).remove_if([&](const Object& object) { return &object == handle; });
  });
}

/// Queues work on these ranges of device memory.
Status queue(const char* name, Stream* stream, std::initializer_list<std::uint64_t> addresses,
             std::size_t bytes, const std::function<void(GlobalMemory&)>& work, std::size_t alignment = 1) {
  return in_context(name, [&](Context& context) {
    for (const std::uint64_t address : addresses) {
      require(address % alignment == 0, Status::invalid_value, "the address is misaligned");
      try {
        context.memory.check(address, bytes);
      } catch (const Fault& fault) {
        throw Fault(Status::invalid_value, fault.what());
      }
    }
    context.stream(stream).queued.emplace_back([work, &context] { work(context.memory); });
  });
}

Status fill(const char* name, std::uint64_t to, std::uint32_t value, std::size_t width, std::size_t count,
            Stream* stream) {
  const auto work = [=](GlobalMemory& memory) { memory.fill(to, count * width, value, width); };
  return queue(name, stream, {to}, count * width, work, width);
}

const char* name_of(Status status) {
  switch (status) {
    case Status::success: return "CUDA_SUCCESS";
    case Status::invalid_value: return "CUDA_ERROR_INVALID_VALUE";
    case Status::out_of_memory: return "CUDA_ERROR_OUT_OF_MEMORY";
    case Status::not_initialized: return "CUDA_ERROR_NOT_INITIALIZED";
    case Status::no_device: return "CUDA_ERROR_NO_DEVICE";
    case Status::invalid_device: return "CUDA_ERROR_INVALID_DEVICE";
    case Status::invalid_context: return "CUDA_ERROR_INVALID_CONTEXT";
    case Status::invalid_ptx: return "CUDA_ERROR_INVALID_PTX";
    case Status::unsupported_ptx_version: return "CUDA_ERROR_UNSUPPORTED_PTX_VERSION";
    case Status::invalid_handle: return "CUDA_ERROR_INVALID_HANDLE";
    case Status::not_found: return "CUDA_ERROR_NOT_FOUND";
    case Status::not_ready: return "CUDA_ERROR_NOT_READY";
    case Status::illegal_address: return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case Status::launch_timeout: return "CUDA_ERROR_LAUNCH_TIMEOUT";
    case Status::misaligned_address: return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case Status::capture_unsupported: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case Status::launch_failed: return "CUDA_ERROR_LAUNCH_FAILED";
  }
  return nullptr;
}

int attribute_of(int capability, int attribute) {
  if (attribute >= 5 && attribute <= 7)
    return static_cast<int>(grid_limits[static_cast<std::size_t>(attribute - 5)]);
  if (attribute == 16) return 108;  // The multiprocessors of an A100.
  if (attribute == 75) return capability / 10;
  if (attribute == 76) return capability % 10;
  require(attribute == 97, Status::invalid_value, "the attribute is not known");
  return static_cast<int>(shared_limit_of(capability));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Status cuGetErrorName(Status status, const char** name) {
  *name = name_of(status);
  return *name != nullptr ? Status::success : Status::invalid_value;
}

/// Unlike NVIDIA's, it tells what this thread's last failure was.
Status cuGetErrorString(Status status, const char** words) {
  *words = name_of(status) != nullptr ? last_error.data() : nullptr;
  return *words != nullptr ? Status::success : Status::invalid_value;
}

Status cuInit(unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, Status::invalid_value, "the flags must be 0");
    require(!cards().empty(), Status::no_device, "there is no card");
    state().is_initialized = true;
  });
}

Status cuDriverGetVersion(int* version) {
  return call(__func__, [&] { *version = driver_version(); });
}

Status cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = static_cast<int>(cards().size()); });
}

Status cuDeviceGet(int* device, int ordinal) {
  return call(__func__, [&] { capability_of(*device = first_device + ordinal); });
}

Status cuDeviceGetName(char* name, int length, int device) {
  return call(__func__, [&] {
    capability_of(device);
    std::snprintf(name, static_cast<std::size_t>(length), "simulated GPU");
  });
}

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call(__func__, [&] { *value = attribute_of(capability_of(device), attribute); });
}

Status cuDevicePrimaryCtxRetain(Context** context, int device) {
  return call(__func__, [&] {
    *context = &state().contexts.try_emplace(device, Context{capability_of(device)}).first->second;
    ++(*context)->references;
  });
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
  return release(__func__, [&] {
    const auto found = state().contexts.find(device);
    require(found != state().contexts.end(), Status::invalid_context, "the context is not retained");
    Context& context = found->second;
    if (--context.references > 0) return;
    // Others in the process may keep a primary context alive, so nothing may be left for it to clear up.
    require(context.memory.is_empty() && context.streams.empty() && context.events.empty() &&
                context.modules.empty(),
            Status::invalid_value, "memory, a stream, an event or a module has leaked");
    state().contexts.erase(found);
  });
}

Status cuCtxPushCurrent_v2(Context* context) {
  return call(__func__, [&] {
    require(stack.depth < stack.contexts.size(), Status::invalid_value, "contexts are pushed and not popped");
    stack.contexts[stack.depth] = &retained(context);
    ++stack.depth;
  });
}

Status cuCtxPopCurrent_v2(Context** context) {
  return release(__func__, [&] {
    *context = &current();
    --stack.depth;
  });
}

Status cuStreamCreate(Stream** stream, unsigned flags) {
  return in_context(__func__, [&](Context& context) {
    require(flags <= 1, Status::invalid_value, "the flags are not known");
    *stream = &context.streams.emplace_back();
  });
}

Status cuStreamGetCtx(Stream* stream, Context** home) {
  return in_context(__func__, [&](Context& context) {
    for (auto& [device, each] : state().contexts) {
      const auto is_it = [&](const Stream& own) { return &own == stream; };
      if (std::ranges::any_of(each.streams, is_it)) return void(*home = &each);
    }
    context.stream(stream);
    *home = &context;
  });
}

Status cuStreamSynchronize(Stream* stream) {
  return in_context(__func__, [&](Context& context) { context.finish(context.stream(stream)); });
}

Status cuStreamDestroy_v2(Stream* stream) {
  return release(__func__, [&] {
    require(live(current().streams, stream).queued.empty(), Status::invalid_value, "work is still queued");
    current().streams.remove_if([&](const Stream& each) { return &each == stream; });
  });
}

Status cuStreamBeginCapture_v2(Stream* stream, int mode) {
  return in_context(__func__, [&](Context& context) {
    require(mode == 0, Status::invalid_value, "only the global mode is known");
    context.forbid_in_capture();
    live(context.streams, stream).capture_start = stream->queued.size();
  });
}

Status cuStreamEndCapture(Stream* stream, Graph** graph) {
  return in_context(__func__, [&](Context& context) {
    Stream& on = context.stream(stream);
    require(on.capture_start.has_value(), Status::invalid_value, "the stream is not being captured");
    const auto start = on.queued.begin() + static_cast<std::ptrdiff_t>(*on.capture_start);
    *graph = &context.graphs.emplace_back(Graph{{start, on.queued.end()}});
    on.queued.erase(start, on.queued.end());
    on.capture_start.reset();
  });
}

Status cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long flags) {
  return in_context(__func__, [&](Context& context) {
    require(flags == 0, Status::invalid_value, "the flags are not known");
    *instance = &context.graphs.emplace_back(live(context.graphs, graph));
  });
}

Status cuGraphLaunch(Graph* instance, Stream* stream) {
  return in_context(__func__, [&](Context& context) {
    Stream& on = context.stream(stream);
    for (const auto& work : live(context.graphs, instance).work) on.queued.push_back(work);
  });
}

Status cuEventCreate(Event** event, unsigned flags) {
  return in_context(__func__, [&](Context& context) {
    require(flags == 0, Status::invalid_value, "the flags are not known");
    *event = &context.events.emplace_back();
  });
}

Status cuEventRecord(Event* event, Stream* stream) {
  return in_context(__func__, [&](Context& context) {
    Stream& on = context.stream(stream);
    ++live(context.events, event).queued;
    on.queued.emplace_back([event] {
      const auto now = std::chrono::steady_clock::now().time_since_epoch();
      event->milliseconds = std::chrono::duration<double, std::milli>(now).count();
      --event->queued;
    });
  });
}

Status cuEventElapsedTime(float* milliseconds, Event* first, Event* last) {
  return in_context(__func__, [&](Context& context) {
    const auto time_of = [&](const Event* handle) {
      const Event& event = live(context.events, handle);
      require(event.queued == 0, Status::not_ready, "the event has not been reached");
      require(event.milliseconds.has_value(), Status::invalid_handle, "the event has not been recorded");
      return *event.milliseconds;
    };
    *milliseconds = static_cast<float>(time_of(last) - time_of(first));
  });
}

Status cuEventDestroy_v2(Event* event) { return destroy(__func__, &Context::events, event); }

Status cuMemAlloc_v2(std::uint64_t* address, std::size_t bytes) {
  return in_context(__func__, [&](Context& context) {
    context.forbid_in_capture();
    *address = context.memory.allocate(bytes);
  });
}

/// Work that is still queued on it will find it gone.
Status cuMemFree_v2(std::uint64_t address) {
  return release(__func__, [&] { current().memory.free(address); });
}

Status cuPointerGetAttribute(void* value, int attribute, std::uint64_t address) {
  return call(__func__, [&] {
    require(attribute == 9, Status::invalid_value, "only the device's ordinal is known");
    for (auto& [device, context] : state().contexts) {
      if (context.memory.holds(address, 1)) return void(*static_cast<int*>(value) = device - first_device);
    }
    throw Fault(Status::invalid_value, "no card has that address");
  });
}

Status cuMemcpyHtoDAsync_v2(std::uint64_t to, const void* from, std::size_t bytes, Stream* stream) {
  return queue(__func__, stream, {to}, bytes,
               [=](GlobalMemory& memory) { std::memcpy(memory.at(to, bytes), from, bytes); });
}

Status cuMemcpyDtoHAsync_v2(void* to, std::uint64_t from, std::size_t bytes, Stream* stream) {
  return queue(__func__, stream, {from}, bytes,
               [=](GlobalMemory& memory) { std::memcpy(to, memory.at(from, bytes), bytes); });
}

Status cuMemcpyDtoDAsync_v2(std::uint64_t to, std::uint64_t from, std::size_t bytes, Stream* stream) {
  return queue(__func__, stream, {to, from}, bytes, [=](GlobalMemory& memory) {
    require(to + bytes <= from || from + bytes <= to, Status::invalid_value, "a copy overlaps itself");
    std::memcpy(memory.at(to, bytes), memory.at(from, bytes), bytes);
  });
}

Status cuMemsetD8Async(std::uint64_t to, unsigned char value, std::size_t count, Stream* stream) {
  return fill(__func__, to, value, 1, count, stream);
}

Status cuMemsetD16Async(std::uint64_t to, unsigned short value, std::size_t count, Stream* stream) {
  return fill(__func__, to, value, 2, count, stream);
}

Status cuMemsetD32Async(std::uint64_t to, unsigned value, std::size_t count, Stream* stream) {
  return fill(__func__, to, value, 4, count, stream);
}

Status cuModuleLoadDataEx(LoadedModule** module, const void* text, unsigned count, int* options,
                          void** values) {
  return in_context(__func__, [&](Context& context) {
    for (unsigned i = 0; i < count; ++i) {
      require((options[i] == 5 || options[i] == 6) && values[i] != nullptr, Status::invalid_value,
              "only the options for the error log are known");
    }
    *module = &context.load(static_cast<const char*>(text), driver_version(),
                            setting("KILN_SIMULATED_INEXACT", "0") == "1");
  });
}

Status cuModuleGetFunction(Function** function, LoadedModule* module, const char* name) {
  return in_context(__func__, [&](Context& context) {
    *function = nullptr;
    for (Function& each : live(context.modules, module).functions) {
      if (each.kernel.name == name) *function = &each;
    }
    require(*function != nullptr, Status::not_found, "the module has no such entry");
  });
}

Status cuModuleUnload(LoadedModule* module) { return destroy(__func__, &Context::modules, module); }

Status cuFuncSetAttribute(Function* handle, int attribute, int value) {
  return in_context(__func__, [&](Context& context) {
    Function& function = context.function(handle);
    const auto bytes = static_cast<std::size_t>(value);
    require(attribute == 8, Status::invalid_value, "the attribute is not known");
    require(value >= 0 && function.static_shared_bytes + bytes <= shared_limit_of(context.capability),
            Status::invalid_value, "the card has less shared memory");
    function.dynamic_shared_limit = bytes;
  });
}

Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream,
                      void** params, void** extra) {
  return in_context(__func__, [&](Context& context) {
    require(extra == nullptr, Status::invalid_value, "`extra` is not known");
    context.launch(context.function(function),
                   {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes},
                   context.stream(stream), params);
  });
}

}  // extern "C"
#pragma GCC visibility pop
