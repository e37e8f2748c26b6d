#pragma once

// Program text with marks around the parts that can be simplified. The generator sets them only where any
// simplification keeps the program free of races and endless loops, so shrinking need not understand it.

#include <functional>
#include <string>
#include <string_view>

namespace kiln::test {

/// Marks `text` as a part that may give way to `simplest`, or to a part inside it with the same `simplest`.
std::string shrinkable(std::string_view text, std::string_view simplest = "");

std::string without_marks(std::string_view marked);

/// Simplifies for as long as `still_fails` holds of the text, and returns that without its marks.
std::string shrink(std::string marked, const std::function<bool(const std::string&)>& still_fails);

}  // namespace kiln::test
