// Damaged GGUF files. tests/compat reads a whole one.

#include <doctest/doctest.h>

#include <kiln/gguf.h>

#include "tests/support/checks.h"
#include "tests/support/folder.h"

using namespace kiln;
using namespace kiln::test;

TEST_CASE("a damaged GGUF file is refused with its cause, or is read within its bounds") {
  const Folder folder;
  const std::string whole = contents_of(source_path("tests/compat/tensors/small.gguf"));
  const auto refusal = [&](const std::string& bytes, const char* tensor = "packed") {
    return error_of([&] { GgufFile(folder.write("a.gguf", bytes)).read(tensor); }).message;
  };
  for (std::size_t length = 4; length + 32 < whole.size(); length += 7)
    CHECK(has(refusal(whole.substr(0, length)), "truncated"));
  CHECK(has(refusal(""), "empty"));
  CHECK(has(refusal("version https://git-lfs.github.com/spec/v1"), "Git LFS"));
  CHECK(has(refusal(std::string("GGUF\0\0\0\3", 8) + whole.substr(8)), "big-endian"));
  CHECK(has(refusal(whole, "other"), "type number 20"));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] = '\xff';
    try {
      const GgufFile file(folder.write("a.gguf", changed));
      for (const std::string& name : file.names()) {
        const Tensor copy = file.read(name).to_host();
        CHECK_LT(copy.bytes().size(), whole.size());
      }
    } catch (const Error& error) {
      CHECK_EQ(error.code(), ErrorCode::invalid_file);
    }
  }
}
