// How to run old.spv, which kiln compiled from program "old" for vulkan.
// Format version 1. This file is generated, and is both C99 and C++.

#ifndef KILN_EXPORT_CFC738EDE60F8756
#define KILN_EXPORT_CFC738EDE60F8756

#include <stdbool.h>
#include <stdint.h>

#if defined(__GNUC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-warning-option"
#pragma GCC diagnostic ignored "-Wfloat-equal"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wuseless-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef KILN_EXPORT_TYPES
#define KILN_EXPORT_TYPES

enum { KILN_EXPORT_READ, KILN_EXPORT_WRITE, KILN_EXPORT_READ_WRITE, KILN_EXPORT_SCRATCH };
enum { KILN_EXPORT_FILL, KILN_EXPORT_DISPATCH };
#define KILN_EXPORT_NO_BINDING 0xffffffffu

typedef struct kiln_export_buffer {
  const char* name;
  const char* type;    // Of an element, such as "f32".
  uint32_t access;     // KILN_EXPORT_READ, _WRITE, _READ_WRITE or _SCRATCH.
  uint32_t alignment;  // What its address must be a multiple of.
} kiln_export_buffer;

typedef struct kiln_export_span {
  uint64_t bytes;
  uint64_t offset;  // Where a scratch buffer starts in the scratch memory: a multiple of 256. Else 0.
} kiln_export_span;

// A dispatch has 32-bit constants. Words 0 to 2 are the first workgroup's id, which is 0 unless you launch
// the grid in pieces; words 3 to 5 are `groups`; 6 and 7 are kiln's own; and the kernel's uniforms follow.
typedef struct kiln_export_step {
  const char* name;         // Of the kernel as it was written, or of the buffer that is filled.
  uint32_t kind;            // KILN_EXPORT_FILL or KILN_EXPORT_DISPATCH.
  uint32_t kernel;          // Dispatch: which kernel. Several steps may have the same one.
  uint32_t groups[3];       // Dispatch: workgroups along x, y and z.
  uint32_t constants;       // Dispatch: the index of its first word in the plan's `constants`.
  const uint32_t* buffers;  // Dispatch: which buffer to give the kernel in each of its places.
  uint64_t count;           // All its workgroups, or how often the pattern repeats. Never 0.
  uint64_t pattern;         // Fill: the buffer's first eight bytes afterwards, the first lowest.
  uint32_t pattern_bytes;   // Fill: after how many bytes it repeats: 1, 2, 4 or 8.
  uint32_t buffer;          // Fill: which buffer.
} kiln_export_step;

#endif

#ifndef KILN_EXPORT_TYPES_VULKAN
#define KILN_EXPORT_TYPES_VULKAN

typedef struct kiln_export_vulkan_kernel {
  const char* entry;                // Its name in the code.
  uint32_t workgroup[3];            // Invocations along x, y and z.
  uint32_t buffer_count;            // The length of a step's `buffers`.
  uint32_t constant_bytes;          // Of a step's constants.
  uint32_t uniform_count;
  const uint32_t* uniform_offsets;  // In bytes, from the start of a step's constants.
  const uint32_t* bindings;         // Where each of a step's `buffers` is bound.
  uint32_t status_binding;          // The status word's, or KILN_EXPORT_NO_BINDING.
  uint32_t uniforms_binding;        // That of uniforms which are too many to push, or KILN_EXPORT_NO_BINDING.
  uint32_t push_bytes;              // At most 128.
  uint32_t shared_bytes;            // To hold against maxComputeSharedMemorySize.
  uint32_t excerpt_count;
  const uint32_t* excerpt;          // That many pairs of a first word and a number of words, in the SPIR-V.
} kiln_export_vulkan_kernel;

#endif

enum {
  old_BUFFERS = 0,
  old_KERNELS = 1,
  old_FORMAT = 1
};

typedef struct old_params {
  char unused;  // C has no empty struct.
} old_params;

// All that follows from the params. It points only to static data, so it may be copied and kept.
typedef struct old_plan {
  uint32_t error;          // What old_prepare returned.
  uint32_t step_count;     // 0 after an error.
  uint64_t scratch_bytes;  // One block for all the scratch buffers. It need not be cleared, nor kept.
  kiln_export_span buffers[1];
  kiln_export_step steps[1];  // Each must have finished before the next starts.
  uint32_t constants[8];
} old_plan;

// Each param's default, or 0 where it has none.
static inline old_params old_defaults(void);
// Checks each `require` and every size, and fills in the plan. Returns 0, or a code for old_message.
// It never allocates or waits.
static inline uint32_t old_prepare(const old_params* params, old_plan* plan);
// The report for such a code, or for a status word. That is a uint32_t of yours, which you set to 0: a kernel
// stores the first fault there and goes on, and it stays until you clear it.
static inline const char* old_message(uint32_t code);
// These three give null past the last one.
static inline const kiln_export_buffer* old_buffer(uint32_t index);
static inline const kiln_export_vulkan_kernel* old_kernel(uint32_t index);
// What the processor or device must support.
static inline const char* old_feature(uint32_t index);

// old.spv needs Vulkan 1.2, and each old_feature. Make each kernel a shader module of its own, by laying the
// stretches of its `excerpt` end to end: that is quicker to compile than the whole, and validation does not
// count the other kernels' shared memory against it.
//
// A kernel's bindings are storage buffers in set 0, and its push constants start at 0. To dispatch a step:
//
// 1. Bind buffer step.buffers[i] at kernel.bindings[i]. For one of no bytes, bind any other.
// 2. Bind the status word, if the kernel has a binding for it.
// 3. Push the first kernel.push_bytes of its constants. If the kernel has a `uniforms_binding`, bind a buffer
//    there that holds the rest.
// 4. Dispatch step.groups. Launch a grid that is past maxComputeWorkGroupCount in pieces, each with the id
//    of its first workgroup in the first three push constants.
//
// Put a memory barrier between any two steps.

// The rest is the implementation.

static inline old_params old_defaults(void) {
  old_params params;
  params.unused = 0;
  return params;
}

static inline uint32_t old_prepare(const old_params* params, old_plan* plan) {
  (void)params;
  plan->step_count = 0;
  plan->scratch_bytes = 0;
  plan->scratch_bytes = 0ull;
  plan->constants[0] = 0u;
  plan->constants[1] = 0u;
  plan->constants[2] = 0u;
  plan->constants[3] = 1u;
  plan->constants[4] = 1u;
  plan->constants[5] = 1u;
  plan->constants[6] = 0u;
  plan->constants[7] = 0u;
  {
    const kiln_export_step step = {"idle", KILN_EXPORT_DISPATCH, 0, {1u, 1u, 1u}, 0, 0, 1ull, 0, 0, 0};
    plan->steps[plan->step_count++] = step;
  }
  return plan->error = 0;
}

static inline const char* old_message(uint32_t code) {
  switch (code) {
    case 0: return "no error";
    default: return "error[invalid-argument]: `old` has no such code\nFix: set the status word to 0 before a run, and ask the export that set it.";
  }
}

static inline const kiln_export_buffer* old_buffer(uint32_t index) {
  (void)index;
  return 0;
}

static inline const kiln_export_vulkan_kernel* old_kernel(uint32_t index) {
  static const uint32_t numbers[] = {0, 43};
  static const kiln_export_vulkan_kernel rows[] = {
    {"kiln_old_idle", {1, 1, 1}, 0, 32, 0, 0, 0, KILN_EXPORT_NO_BINDING, KILN_EXPORT_NO_BINDING, 32, 0, 1, numbers + 0},
  };
  return index < 1 ? &rows[index] : 0;
}

static inline const char* old_feature(uint32_t index) {
  (void)index;
  return 0;
}

#ifdef __cplusplus
}
#endif

#if defined(__GNUC__)
#pragma GCC diagnostic pop
#endif

#endif
