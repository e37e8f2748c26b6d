#include "ops/core/naming.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/support/messages.h"

namespace kiln::ops {

std::string one_of(const std::vector<std::string>& words) {
  std::string text;
  for (std::size_t i = 0; i < words.size(); ++i)
    text += (i == 0 ? "" : i + 1 < words.size() ? ", " : " or ") + words[i];
  return text;
}

void expect_known(std::string_view what, const std::string& name, const std::vector<std::string>& known) {
  if (std::ranges::count(known, name) > 0) return;
  throw Error(ErrorCode::unknown_name, fmt::format("there is no {} {}", what, ir::in_quotes(name)),
              ir::suggest(name, known));
}

void naming_op(const OpDef& op, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string prefix = op.id + ": ";
    if (error.diagnostic().message.starts_with(prefix)) throw;
    Diagnostic diagnostic = error.diagnostic();
    diagnostic.message.insert(0, prefix);
    throw Error(std::move(diagnostic));
  }
}

}  // namespace kiln::ops
