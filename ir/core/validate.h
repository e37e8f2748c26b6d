#pragma once

#include "ir/core/module.h"

namespace kiln::ir {

enum class Origin : std::uint8_t {
  user,  ///< Every rule of the language holds.
  text,  ///< The same, but the parser has checked the names, which repeat where functions are inlined.
  pass,  ///< Names may repeat within a kernel, and the limits on nesting and on memory do not apply.
};

/// Throws a located Error for the first rule that `module` breaks.
void validate(const Module& module, Origin origin = Origin::user);

}  // namespace kiln::ir
