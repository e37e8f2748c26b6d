#pragma once

// Reads PTX, and gives it to NVIDIA's assembler.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include "tests/support/checks.h"
#include "tests/support/folder.h"

namespace kiln::test {

inline std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Returns what ptxas prints, which is nothing unless it is `verbose` or has a complaint.
inline std::string assemble(const std::string& ptx, const std::string& arch, bool verbose = false) {
  const Folder folder;
  std::vector<std::string> words = {KILN_PTXAS, "-arch=" + arch, "-o", folder.path("out.cubin"),
                                    folder.write("in.ptx", ptx)};
  if (verbose) words.emplace_back("-v");
  std::vector<char*> arguments(words.size() + 1, nullptr);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  const std::string log = folder.path("log");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  REQUIRE_MESSAGE(error == 0, "cannot run ptxas: install it, or configure with -DKILN_PTXAS=PATH");
  int status = 0;
  REQUIRE_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
  return contents_of(log);
}

}  // namespace kiln::test
