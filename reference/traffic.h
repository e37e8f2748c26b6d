#pragma once

// A run of the reference that counts each access and each operation on floats.

#include <functional>

#include <kiln/evaluate.h>

#include "reference/dispatch.h"

namespace kiln::reference {

/// Gets a kernel that has run, the count for each of its sites, and how many of its workgroups those are of.
using OnCounted =
    std::function<void(const Code& code, const std::vector<Count>& counts, std::uint64_t groups)>;

/// Throws the program's first fault. Unless `sample` is 0, no more workgroups of a kernel are run, and what
/// the others would have written reads as 0. But a kernel runs whole if a later one reads integers from it,
/// which may be indices.
void count_traffic(const ir::Module& module, const Arguments& arguments, const EvaluateOptions& options,
                   std::uint64_t sample, const OnCounted& on_counted);

}  // namespace kiln::reference
