#pragma once

// Words of C99 that mean the same in C++.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <kiln/scalar.h>

namespace kiln::exporting {

/// f16 and bf16 are their bits.
std::string_view c_type(DType type);
/// An integer or a bool, or the bits of a float.
std::string c_number(Scalar value);
/// In ASCII, whatever bytes `text` holds. Text that is too long for C99 loses its middle.
std::string c_string(std::string_view text);
/// Distinct names, with `_` for each character that C does not allow. One that has none of those is kept.
std::vector<std::string> c_spellings(std::vector<std::string> names);
/// Distinct names for the members of a struct. A name is changed only if it could be a keyword, a type or a
/// macro.
std::vector<std::string> c_members(const std::vector<std::string>& names);
/// What goes ahead of a header and after it, so that a member gets a `_` where the C library has made its
/// name a macro, such as `L_tmpnam`.
std::pair<std::string, std::string> c_macro_guards(const std::vector<std::string>& names);

/// Lists of numbers, as one array called `numbers` that a function declares.
class NumberPool {
 public:
  std::string pointer_to(const std::vector<std::uint32_t>& list);
  std::string declaration() const;

 private:
  std::vector<std::uint32_t> all_;
  std::map<std::vector<std::uint32_t>, std::size_t> starts_;
};

/// Elements for an initialiser, on lines of their own.
std::string c_list(const std::vector<std::string>& elements);
std::string c_list(const std::vector<std::uint32_t>& numbers);

}  // namespace kiln::exporting
