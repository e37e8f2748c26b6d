#pragma once

// A program with constant buffers, as two ordinary programs: one that runs once, and one for each launch.
//
// A kernel runs once if it writes only scratch buffers, reads only constant buffers and what other such
// kernels have written, and uses only params that are compiled in or give a constant buffer its size.

#include <map>
#include <span>
#include <string>
#include <unordered_set>

#include "ir/core/module.h"

namespace kiln::ir {

/// A gradient's buffers are copies of the program's, with another access.
inline bool is_constant(const Symbol& buffer) {
  return buffer.is_constant && buffer.access == BufferAccess::read;
}

/// The program, with these `read` buffers declared constant. A view stands for its buffer.
Program with_constants(const Program& program, std::span<const std::string> names);

struct ConstantSplit {
  /// Its `write` buffers are what the other needs. It has no kernel if none runs once.
  Module once;
  /// It has every param and every buffer of the caller's, and those results as precomputed `read` buffers of
  /// the same names.
  Module each;
  /// The constant buffers that only `once` reads.
  std::unordered_set<const Symbol*> consumed = {};
};

/// For a program that has constant buffers. Both halves keep the symbols of its params and of those buffers.
ConstantSplit split_constants(const Module& module, const std::map<std::string, Scalar>& fixed);

/// Those of `fixed` that are params of the module.
std::map<std::string, Scalar> fixed_in(const Module& module, std::map<std::string, Scalar> fixed);

}  // namespace kiln::ir
