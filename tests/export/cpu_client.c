// Runs the object on the calling thread, or with an argument on threads of its own. See client.h.

#include <fenv.h>
#include <pthread.h>

#include "client.h"

enum { THREADS = 3 };

static program_plan plan;
static program_buffers buffers;
static char* scratch;
static uint32_t status;

typedef struct {
  uint32_t step;
  uint64_t first, last;
  void* workspace;
} Share;

static void* do_share(void* argument) {
  const Share* share = argument;
  program_work(&plan, share->step, &buffers, scratch, &status, share->workspace, share->first, share->last);
  return NULL;
}

static void run_on_threads(void* workspaces[THREADS]) {
  for (uint32_t step = 0; step < plan.step_count; ++step) {
    const uint64_t count = plan.steps[step].count;
    pthread_t threads[THREADS];
    Share shares[THREADS];
    for (unsigned i = 0; i < THREADS; ++i) {
      shares[i] = (Share){step, count * i / THREADS, count * (i + 1) / THREADS, workspaces[i]};
      EXPECT(pthread_create(&threads[i], NULL, do_share, &shares[i]) == 0);
    }
    for (unsigned i = 0; i < THREADS; ++i) EXPECT(pthread_join(threads[i], NULL) == 0);
  }
}

int main(int argc, char** argv) {
  (void)argv;
  plan = prepare();
  void* addresses[program_BUFFERS + 1];
  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    if (!is_scratch(i)) addresses[program_find(program_buffer(i)->name)] = load(&plan, i);
  }
  EXPECT(program_find("no such buffer") == program_BUFFERS && program_find("") == program_BUFFERS);
  buffers = program_gather(addresses);
  scratch = new_memory(plan.scratch_bytes);

  // The kernels must neither heed this mode nor lose it. New threads inherit it.
  EXPECT(fesetround(FE_UPWARD) == 0);
  if (argc == 1) {
    program_run(&plan, &buffers, scratch, &status);
  } else {
    void* workspaces[THREADS];
    for (unsigned i = 0; i < THREADS; ++i) workspaces[i] = new_memory(program_WORKSPACE + i) + i;
    run_on_threads(workspaces);
  }
  volatile float one = 1, tiny = 1e-30F;
  EXPECT(one + tiny > one);
  EXPECT(scratch[plan.scratch_bytes] == 0);
  stop_at(status);

  for (uint32_t i = 0; program_buffer(i) != NULL; ++i) {
    if (!is_scratch(i)) save(&plan, i, addresses[i]);
  }
  return 0;
}
