#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// What went wrong. `name_of` gives the spelling in messages and JSON, with dashes: "out-of-bounds".
enum class ErrorCode : std::uint8_t {
  // A program's faults, and results that differ.
  out_of_bounds,
  assertion,
  uninitialized_read,
  unwritten_output,
  data_race,
  barrier_divergence,
  step_limit,
  non_finite,
  mismatch,
  // A bad program.
  syntax,
  unknown_name,
  duplicate_name,
  type_mismatch,
  invalid_program,
  limit_exceeded,
  // Bad input.
  usage,
  missing_argument,
  invalid_argument,
  shape_mismatch,
  device_mismatch,
  empty_input,
  requirement_failed,
  invalid_size,
  aliasing,
  invalid_file,
  io,
  out_of_memory,
  interrupted,
  // A back end that is absent, or cannot run this program.
  unavailable,
  unsupported,
  // A bug in kiln.
  internal,
};

std::string_view name_of(ErrorCode code);

/// A place in `.kir` text or in the C++ that built a program. Lines and columns count from 1; 0 is unknown.
struct Location {
  std::string file = {};
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  std::uint32_t length = 0;      ///< Characters to underline.
  std::string source_line = {};  ///< The line's text, where it is known.
};

struct Note {
  std::string message = {};
  Location location = {};
};

struct Diagnostic {
  ErrorCode code = ErrorCode::internal;
  std::string message = {};
  std::string fix = {};  ///< What to do about it: a sentence that follows "Fix: ".
  Location location = {};
  std::vector<Note> notes = {};
  std::string context = {};  ///< Such as "in kernel main, workgroup (0, 0, 0)".
};

/// The one exception that kiln throws. `what()` is the whole report, ending in its `Fix:` line.
class Error : public std::exception {
 public:
  explicit Error(Diagnostic diagnostic);
  Error(ErrorCode code, std::string message, std::string fix, Location location = {});

  const Diagnostic& diagnostic() const noexcept;
  ErrorCode code() const noexcept { return diagnostic().code; }
  const char* what() const noexcept override;

 private:
  struct Report;
  std::shared_ptr<const Report> report_;
};

}  // namespace kiln
