// Runs the PTX through the driver's API. With an argument it captures the steps into a graph, launches that,
// and cuts each grid into small pieces. See client.h.

#include "client.h"

// Of cuda.h, which would need the toolkit.
typedef uint64_t CUdeviceptr;
typedef struct Opaque *CUcontext, *CUmodule, *CUfunction, *CUstream, *CUgraph, *CUgraphExec;
enum { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8, CU_STREAM_CAPTURE_MODE_GLOBAL = 0 };
int cuInit(unsigned);
int cuDeviceGet(int*, int);
int cuDevicePrimaryCtxRetain(CUcontext*, int);
int cuCtxPushCurrent_v2(CUcontext);
int cuModuleLoadDataEx(CUmodule*, const void*, unsigned, int*, void**);
int cuModuleGetFunction(CUfunction*, CUmodule, const char*);
int cuFuncSetAttribute(CUfunction, int, int);
int cuStreamCreate(CUstream*, unsigned);
int cuStreamSynchronize(CUstream);
int cuStreamBeginCapture_v2(CUstream, int);
int cuStreamEndCapture(CUstream, CUgraph*);
int cuGraphInstantiateWithFlags(CUgraphExec*, CUgraph, unsigned long long);
int cuGraphLaunch(CUgraphExec, CUstream);
int cuMemAlloc_v2(CUdeviceptr*, size_t);
int cuMemcpyHtoDAsync_v2(CUdeviceptr, const void*, size_t, CUstream);
int cuMemcpyDtoHAsync_v2(void*, CUdeviceptr, size_t, CUstream);
int cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, size_t, CUstream);
int cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream);
int cuMemsetD16Async(CUdeviceptr, unsigned short, size_t, CUstream);
int cuMemsetD32Async(CUdeviceptr, unsigned, size_t, CUstream);
int cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,
                   void**, void**);

#define CU(call) EXPECT((call) == 0)

static program_plan plan;
static CUstream stream;
static CUfunction functions[program_KERNELS + 1];
static CUdeviceptr addresses[program_BUFFERS + 1];
static CUdeviceptr status;
static uint32_t most_groups[3] = {0x7fffffff, 65535, 65535};

static void fill(const kiln_export_step* step) {
  const CUdeviceptr start = addresses[step->buffer];
  if (step->pattern_bytes == 1) CU(cuMemsetD8Async(start, (uint8_t)step->pattern, step->count, stream));
  if (step->pattern_bytes == 2) CU(cuMemsetD16Async(start, (uint16_t)step->pattern, step->count, stream));
  if (step->pattern_bytes == 4) CU(cuMemsetD32Async(start, (uint32_t)step->pattern, step->count, stream));
  if (step->pattern_bytes != 8) return;
  CU(cuMemsetD32Async(start, (uint32_t)step->pattern, 1, stream));
  CU(cuMemsetD32Async(start + 4, (uint32_t)(step->pattern >> 32), 1, stream));
  for (uint64_t done = 8, left = 8 * step->count - 8; left > 0;) {
    const uint64_t bytes = done < left ? done : left;
    CU(cuMemcpyDtoDAsync_v2(start + done, start, bytes, stream));
    done += bytes;
    left -= bytes;
  }
}

static void dispatch(kiln_export_step* step) {
  const kiln_export_cuda_kernel* kernel = program_kernel(step->kernel);
  char* constants = (char*)&plan.constants[step->constants];
  uint32_t first[3] = {0, 0, 0}, count[3];
  void* arguments[program_ARGUMENTS];
  void** next = arguments;
  for (uint32_t i = 0; i < kernel->buffer_count; ++i) *next++ = &addresses[step->buffers[i]];
  *next++ = &status;
  for (uint32_t i = 0; i < kernel->uniform_count; ++i) *next++ = constants + kernel->uniform_offsets[i];
  for (int axis = 0; axis < 3; ++axis) *next++ = &step->groups[axis];
  for (int axis = 0; axis < 3; ++axis) *next++ = &first[axis];
  do {
    measure_piece(step->groups, most_groups, first, count);
    CU(cuLaunchKernel(functions[step->kernel], count[0], count[1], count[2], kernel->threads, 1, 1,
                      kernel->dynamic_shared_bytes, stream, arguments, NULL));
  } while (next_piece(step->groups, first, count));
}

static void queue_steps(void) {
  for (uint32_t i = 0; i < plan.step_count; ++i)
    plan.steps[i].kind == KILN_EXPORT_FILL ? fill(&plan.steps[i]) : dispatch(&plan.steps[i]);
}

static void load_kernels(void) {
  size_t bytes = 0;
  CUmodule module = NULL;
  CU(cuModuleLoadDataEx(&module, read_file("program.ptx", &bytes), 0, NULL, NULL));
  for (uint32_t i = 0; program_kernel(i) != NULL; ++i) {
    const int shared = (int)program_kernel(i)->dynamic_shared_bytes;
    CU(cuModuleGetFunction(&functions[i], module, program_kernel(i)->entry));
    if (shared != 0)
      CU(cuFuncSetAttribute(functions[i], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
  }
}

static CUdeviceptr upload(const void* contents, uint64_t bytes) {
  CUdeviceptr address = 0;
  if (bytes == 0) return 0;
  CU(cuMemAlloc_v2(&address, bytes));
  CU(cuMemcpyHtoDAsync_v2(address, contents, bytes, stream));
  return address;
}

/// Even preparing is allowed in a capture, and the graph outlives the plan.
static void run_as_graph(void) {
  CUgraph graph = NULL;
  CUgraphExec runnable = NULL;
  most_groups[0] = most_groups[1] = most_groups[2] = 2;
  CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  plan = prepare();
  queue_steps();
  CU(cuStreamEndCapture(stream, &graph));
  memset(plan.constants, 0xff, sizeof plan.constants);
  memset(plan.steps, 0xff, sizeof plan.steps);
  CU(cuGraphInstantiateWithFlags(&runnable, graph, 0));
  CU(cuGraphLaunch(runnable, stream));
}

int main(int argc, char** argv) {
  (void)argv;
  int device = 0;
  CUcontext context = NULL;
  plan = prepare();
  CU(cuInit(0));
  CU(cuDeviceGet(&device, 0));
  CU(cuDevicePrimaryCtxRetain(&context, device));
  CU(cuCtxPushCurrent_v2(context));
  CU(cuStreamCreate(&stream, 0));
  load_kernels();

  uint32_t word = 0;
  char* host[program_BUFFERS + 1];
  status = upload(&word, sizeof word);
  const CUdeviceptr scratch = upload(new_memory(plan.scratch_bytes), plan.scratch_bytes);
  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    host[i] = is_scratch(i) ? NULL : load(&plan, i);
    addresses[i] = is_scratch(i) ? scratch + plan.buffers[i].offset : upload(host[i], plan.buffers[i].bytes);
  }
  argc == 1 ? queue_steps() : run_as_graph();

  CU(cuMemcpyDtoHAsync_v2(&word, status, sizeof word, stream));
  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    if (!is_scratch(i) && plan.buffers[i].bytes > 0)
      CU(cuMemcpyDtoHAsync_v2(host[i], addresses[i], plan.buffers[i].bytes, stream));
  }
  CU(cuStreamSynchronize(stream));
  stop_at(word);
  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    if (!is_scratch(i)) save(&plan, i, host[i]);
  }
  return 0;
}
