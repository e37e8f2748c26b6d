#pragma once

// A whole program as the `emit` of an op.

#include <map>
#include <string>

#include <kiln/op.h>

namespace kiln::ops {

/// What the op calls a program's buffers. A `read_write` one is in both.
struct Interface {
  std::map<std::string, std::string> inputs = {}, outputs = {};
};

/// Adds the program's kernels to the call's builder. A param is the attribute of its name, or else the
/// dimension of an input at which it stands alone, or else its default.
void splice(const OpCall& call, const Program& program, const Interface& names);

}  // namespace kiln::ops
