#include "ir/core/reject.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/core/names.h"

namespace kiln::ir {

void reject(const Module& module, Complaint complaint) {
  Diagnostic report{complaint.code, std::move(complaint.message), std::move(complaint.fix),
                    module.locate(complaint.where)};
  if (const Symbol* about = complaint.about; about != nullptr && about->where.line != 0) {
    report.notes.push_back({in_quotes(about->name) + " is declared here", module.locate(about->where)});
  }
  for (Note& note : module.callers(complaint.where)) report.notes.push_back(std::move(note));
  throw Error(std::move(report));
}

void check_name(const Module& module, std::string_view name, Span where) {
  if (!is_identifier(name)) {
    reject(module, {ErrorCode::invalid_program, where, in_quotes(name) + " is not a valid name",
                    "use ASCII letters, digits and `_`, and do not start with a digit."});
  }
  if (is_reserved(name)) {
    reject(module, {ErrorCode::invalid_program, where, in_quotes(name) + " is a reserved word",
                    fmt::format("choose another name, such as `{}_`.", name)});
  }
}

void check_buffer_name(const Module& module, std::string_view name, Span where) {
  if (is_buffer_name(name)) return;
  if (std::ranges::all_of(name, continues_name)) check_name(module, name, where);
  reject(module, {ErrorCode::invalid_program, where, in_quotes(name) + " is not a valid name",
                  "use ASCII letters, digits and `_`, in parts that `.`, `/`, `:` or `-` may join."});
}

void reject_duplicate(const Module& module, std::string_view name, Span where, Span first) {
  const Symbol earlier{.name = std::string(name), .where = first};
  reject(module, {ErrorCode::duplicate_name, where, in_quotes(name) + " is already declared",
                  "choose another name: a name may not hide one that is in scope.", &earlier});
}

void reject_nesting(const Module& module, std::string_view what, Span where) {
  reject(module, {ErrorCode::limit_exceeded, where,
                  fmt::format("{} nest deeper than the limit of {} levels", what, limits::nesting),
                  "flatten it: name the inner parts with `let`, and chain branches with `else if`."});
}

void reject_run(const Module& module, std::string_view width, Span where) {
  reject(module,
         {ErrorCode::invalid_program, where,
          fmt::format("a run of {} invocations is not a power of two that divides the workgroup size", width),
          "give a width that is, or leave it out to act on the whole workgroup."});
}

std::string in_quotes(std::string_view text) {
  std::size_t end = 80;
  if (text.size() <= end) return fmt::format("`{}`", text);
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xc0U) == 0x80) --end;  // Whole characters.
  return fmt::format("`{}...`", text.substr(0, end));
}

std::string counted(std::size_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

}  // namespace kiln::ir
