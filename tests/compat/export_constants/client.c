// An export with constant buffers, which is two.

#include <stdlib.h>

#include "squares.h"
#include "squares_once.h"

int main(void) {
  const int32_t w[] = {2, 3}, offset = 1, x[] = {1, 10};
  int32_t squared[2], out[2];
  squares_once_plan once;
  squares_plan plan;
  uint32_t status = squares_once_prepare(&(squares_once_params){.n = 2}, &once);
  status |= squares_prepare(&(squares_params){.n = 2}, &plan);
  if (status != 0 || once.step_count != 1 || plan.step_count != 1) return 1;
  void* scratch = malloc(once.scratch_bytes + plan.scratch_bytes);
  squares_once_run(&once, &(squares_once_buffers){.w = w, .offset = &offset, .squared = squared}, scratch, &status);
  squares_run(&plan, &(squares_buffers){.x = x, .squared = squared, .out = out}, scratch, &status);
  free(scratch);
  return status != 0 || out[0] != 5 || out[1] != 100;
}
