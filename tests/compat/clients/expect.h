#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>
#include <vector>

#include <kiln/error.h>
#include <kiln/tensor.h>

inline void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: this does not hold\n", where.file_name(), where.line());
  std::exit(1);
}

template <class T>
bool holds(const kiln::Tensor& tensor, const std::vector<T>& values) {
  return tensor.to_vector<T>() == values;
}

/// What `action` throws. If it throws nothing, the code is `internal`.
template <class Action>
kiln::Diagnostic thrown_by(Action action) {
  try {
    action();
  } catch (const kiln::Error& error) {
    return error.diagnostic();
  }
  return {};
}
