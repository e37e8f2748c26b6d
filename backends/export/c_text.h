#pragma once

// Words of C99 that mean the same in C++.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/scalar.h>

namespace kiln::exporting {

/// f16 and bf16 are their bits.
std::string_view c_type(DType type);
/// An integer or a bool, or the bits of a float.
std::string c_number(Scalar value);
/// In ASCII, whatever bytes `text` holds. Text that is too long for C99 loses its middle.
std::string c_string(std::string_view text);
/// Distinct names for the members of a struct. A name is changed only if it could be a keyword, a type or a
/// macro.
std::vector<std::string> c_members(const std::vector<std::string>& names);

}  // namespace kiln::exporting
