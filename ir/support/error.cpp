#include <kiln/error.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <kiln/detail/handle.h>

namespace kiln {

namespace {

constexpr auto code_names = std::to_array<std::string_view>({"out-of-bounds",
                                                             "assertion",
                                                             "uninitialized-read",
                                                             "unwritten-output",
                                                             "data-race",
                                                             "barrier-divergence",
                                                             "step-limit",
                                                             "non-finite",
                                                             "mismatch",
                                                             "syntax",
                                                             "unknown-name",
                                                             "duplicate-name",
                                                             "type-mismatch",
                                                             "invalid-program",
                                                             "limit-exceeded",
                                                             "usage",
                                                             "missing-argument",
                                                             "invalid-argument",
                                                             "shape-mismatch",
                                                             "device-mismatch",
                                                             "empty-input",
                                                             "requirement-failed",
                                                             "invalid-size",
                                                             "aliasing",
                                                             "invalid-file",
                                                             "io",
                                                             "out-of-memory",
                                                             "interrupted",
                                                             "unavailable",
                                                             "unsupported",
                                                             "internal"});
static_assert(code_names.size() == static_cast<std::size_t>(ErrorCode::internal) + 1);

constexpr const char* moved_error = "an error is used after it was moved from";

std::string prefix(const Location& at) {
  if (at.file.empty()) return "";
  if (at.line == 0) return at.file + ": ";
  if (at.column == 0) return fmt::format("{}:{}: ", at.file, at.line);
  return fmt::format("{}:{}:{}: ", at.file, at.line, at.column);
}

/// The source line with carets under it. Columns count characters; a long line is cut to a window.
std::string excerpt(const Location& at) {
  if (at.source_line.empty()) return "";
  constexpr std::size_t window = 120;
  const std::size_t start = at.column == 0 ? 0 : at.column - 1;
  const std::size_t first = start > window - 20 ? start - window / 2 : 0;
  std::string text = first > 0 ? "..." : "";
  std::string carets(text.size(), ' ');
  std::size_t seen = 0;
  for (const char byte : at.source_line) {
    const auto code = static_cast<unsigned char>(byte);
    const bool starts_character = (code & 0xc0U) != 0x80;
    if (starts_character) ++seen;
    if (seen <= first) continue;
    if (seen > first + window) {
      text += "...";
      break;
    }
    text += (code < 0x20 && byte != '\t') || code == 0x7f ? '?' : byte;
    if (!starts_character) continue;
    if (seen <= start) {
      carets += byte == '\t' ? '\t' : ' ';
    } else if (seen <= start + std::max(at.length, 1U)) {
      carets += '^';
    }
  }
  if (carets.find('^') == std::string::npos) carets += '^';
  const std::string number = fmt::format("{:>5}", at.line);
  std::string result = fmt::format("{} | {}\n", number, text);
  if (at.column != 0) result += fmt::format("{} | {}\n", std::string(number.size(), ' '), carets);
  return result;
}

/// A program's own messages may hold any byte. A zero would cut `what()` short, and others drive a terminal.
std::string printable(std::string_view text) {
  std::string result;
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    if ((code < 0x20 && byte != '\n' && byte != '\t') || code == 0x7f) {
      result += fmt::format("\\x{:02x}", code);
    } else {
      result += byte;
    }
  }
  return result;
}

std::string render(const Diagnostic& d) {
  std::string text = fmt::format("{}error[{}]: {}\n", prefix(d.location), name_of(d.code), d.message);
  text += excerpt(d.location);
  for (const Note& note : d.notes) text += fmt::format("{}note: {}\n", prefix(note.location), note.message);
  if (!d.context.empty()) text += fmt::format("  {}\n", d.context);
  return printable(text + "Fix: " + d.fix);
}

}  // namespace

std::string_view name_of(ErrorCode code) { return code_names.at(static_cast<std::size_t>(code)); }

struct Error::Report {
  Diagnostic diagnostic;
  std::string text;
};

Error::Error(Diagnostic diagnostic) {
  std::string text = render(diagnostic);
  report_ = std::make_shared<const Report>(Report{std::move(diagnostic), std::move(text)});
}

Error::Error(ErrorCode code, std::string message, std::string fix, Location location)
    : Error(Diagnostic{code, std::move(message), std::move(fix), std::move(location)}) {}

const Diagnostic& Error::diagnostic() const noexcept {
  static const Diagnostic none = {ErrorCode::invalid_argument, moved_error};
  return report_ ? report_->diagnostic : none;
}

const char* Error::what() const noexcept { return report_ ? report_->text.c_str() : moved_error; }

void detail::moved_from(const char* what) {
  throw Error(ErrorCode::invalid_argument, fmt::format("a {} is used after it was moved from", what),
              "copy it instead of moving it: a copy is cheap, and shares the contents.");
}

}  // namespace kiln
