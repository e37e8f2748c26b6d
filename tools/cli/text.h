#pragma once

// Results, as people read them.

#include <string>
#include <string_view>
#include <vector>

#include <kiln/tensor.h>

namespace kiln::cli {

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// The elements as a nested list. A long one shows only the ends of each axis.
std::string format_elements(const Tensor& tensor);

/// Lines whose columns are aligned.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

/// Milliseconds as a plain number, to at least three digits: "21.4", "0.0120".
std::string format_ms(double milliseconds);

}  // namespace kiln::cli
