#pragma once

// Pieces of reports.

#include <string>
#include <string_view>
#include <vector>

namespace kiln::ir {

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// Lines whose columns are aligned.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

/// Milliseconds as a plain number, to at least three digits: "21.4", "0.0120".
std::string format_ms(double milliseconds);

/// "1.05 MB", for the unit "B".
std::string format_amount(double amount, std::string_view unit);

/// With a space for each byte that could end a comment's line, continue it, or trouble an assembler.
std::string printable_ascii(std::string_view text);

}  // namespace kiln::ir
