// What the C clients share. Each runs the export called `program` in the present folder: its params are the
// bytes of params.bin, and its buffer number N is read from N.bin and written back there. The exit status is
// 1 for a fault or refused params, whose message is printed.

#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"

#define EXPECT(condition) ((condition) ? (void)0 : give_up(#condition, __LINE__))

static inline void give_up(const char* condition, int line) {
  fprintf(stderr, "line %d: expected %s\n", line, condition);
  exit(2);
}

static inline int is_scratch(uint32_t buffer) {
  return program_buffer(buffer)->access == KILN_EXPORT_SCRATCH;
}

/// It holds no zeros, since nothing may rely on them. A 0 byte follows it.
static inline char* new_memory(uint64_t bytes) {
  char* memory = malloc(bytes + 1);
  EXPECT(memory != NULL);
  memset(memory, 0xa5, bytes);
  memory[bytes] = 0;
  return memory;
}

static inline char* read_file(const char* path, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  EXPECT(file != NULL && fseek(file, 0, SEEK_END) == 0);
  *bytes = (size_t)ftell(file);
  rewind(file);
  char* contents = new_memory(*bytes);
  EXPECT(fread(contents, 1, *bytes, file) == *bytes && fclose(file) == 0);
  return contents;
}

static inline char* load(const program_plan* plan, uint32_t buffer) {
  char path[32];
  size_t bytes = plan->buffers[buffer].bytes;
  if (program_buffer(buffer)->access == KILN_EXPORT_WRITE) return new_memory(bytes);
  sprintf(path, "%u.bin", buffer);
  char* contents = read_file(path, &bytes);
  EXPECT(bytes == plan->buffers[buffer].bytes);
  return contents;
}

static inline void save(const program_plan* plan, uint32_t buffer, const char* contents) {
  char path[32];
  const size_t bytes = plan->buffers[buffer].bytes;
  EXPECT(contents[bytes] == 0);
  sprintf(path, "%u.bin", buffer);
  FILE* file = fopen(path, "wb");
  EXPECT(file != NULL && fwrite(contents, 1, bytes, file) == bytes && fclose(file) == 0);
}

static inline void stop_at(uint32_t code) {
  if (code == 0) return;
  puts(program_message(code));
  exit(1);
}

/// The plan is a copy, and the first one is spoiled.
static inline program_plan prepare(void) {
  static program_plan first;
  size_t bytes = 0;
  const void* params = read_file("params.bin", &bytes);
  EXPECT(bytes == sizeof(program_params));
  stop_at(program_prepare(params, &first));
  const program_plan copy = first;
  memset(&first, 0xff, sizeof first);
  return copy;
}

/// Sets `count` to the size of the piece of a grid that starts at `first`.
static inline void measure_piece(const uint32_t* groups, const uint32_t* most, const uint32_t* first,
                                 uint32_t* count) {
  for (int axis = 0; axis < 3; ++axis) {
    const uint32_t left = groups[axis] - first[axis];
    count[axis] = left < most[axis] ? left : most[axis];
  }
}

/// Moves `first` on to the next piece, and returns whether there is one.
static inline int next_piece(const uint32_t* groups, uint32_t* first, const uint32_t* count) {
  for (int axis = 0; axis < 3; ++axis) {
    if ((first[axis] += count[axis]) < groups[axis]) return 1;
    first[axis] = 0;
  }
  return 0;
}
