#include "ir/text/imports.h"

#include <algorithm>

#include "ir/core/reject.h"
#include "ir/support/file.h"

namespace kiln::ir {

namespace {

/// One name for a file, however it is reached. A path that cannot be followed is left for reading to refuse.
std::filesystem::path identity_of(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::canonical(path, error);
  return error ? path : whole;
}

}  // namespace

void Imports::follow(Lexer& lexer, const std::function<void(std::uint32_t file)>& read) {
  constexpr std::size_t deepest = 64;
  const Span where = lexer.peek().where;
  const std::string written = lexer.expect_string("the file's path");
  if (!are_allowed_) {
    reject(module_, {ErrorCode::invalid_program, where, "this text may not import files",
                     "read the program with `read_kir`, or set `allow_imports` where it is parsed."});
  }
  if (open_.empty()) open_.push_back(identity_of(module_.sources[0].name));
  const std::filesystem::path path =
      std::filesystem::path(module_.sources[where.file].name).parent_path() / written;
  const std::filesystem::path identity = identity_of(path);
  if (std::ranges::count(open_, identity) > 0) {
    reject(module_, {ErrorCode::invalid_program, where,
                     "the imports form a cycle: " + in_quotes(written) + " leads back to this file",
                     "move what both files need into a third."});
  }
  if (!done_.insert(identity).second) return;
  try {
    module_.sources.push_back(
        make_source(path.string(), InputFile(path.string()).text(0, limits::text_bytes + 1)));
  } catch (const Error& error) {
    reject(module_, {error.code(), where, error.diagnostic().message, error.diagnostic().fix});
  }
  bytes_ += module_.sources.back().text->size();
  if (open_.size() > deepest || bytes_ > limits::text_bytes) {
    reject(module_,
           {ErrorCode::limit_exceeded, where,
            "the imports are past the limit of 64 levels, or of 64 MiB in all", "import fewer files."});
  }
  open_.push_back(identity);
  read(static_cast<std::uint32_t>(module_.sources.size() - 1));
  open_.pop_back();
}

}  // namespace kiln::ir
