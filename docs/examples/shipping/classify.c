#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"

int main(void) {
  const float x[] = {1, 0};
  const float weight[] = {0, 5, 1, 6, 2, 7};
  float chances[3];

  const classifier_params params = {.batch = 1};
  const classifier_buffers buffers = {.x = x, .weight = weight, .chances = chances};
  classifier_plan plan;
  uint32_t status = classifier_prepare(&params, &plan);
  void* scratch = malloc(plan.scratch_bytes);
  classifier_run(&plan, &buffers, scratch, &status);
  free(scratch);
  printf("%s: %.3f %.3f %.3f\n", classifier_message(status), chances[0], chances[1], chances[2]);
  return status != 0;
}
