#pragma once

// Which params are compiled in as constants.

#include <map>
#include <string>
#include <vector>

#include <kiln/registry.h>

#include "ir/core/module.h"

namespace kiln::cli {

using FixedParams = std::map<std::string, Scalar>;

/// `given`, and each param that stands alone as a dimension for which `inputs` has a number.
/// Throws if a type or a shape cannot be its buffer's.
FixedParams params_fixed_by(const ir::Module& module, const FixedParams& given, const OpInputs& inputs);

/// The values that the named params have in a run on `arguments`. The name "all" stands for every param.
FixedParams params_named(const ir::Module& module, const Arguments& arguments,
                         const std::vector<std::string>& names);

}  // namespace kiln::cli
