#pragma once

// Runs the real tools, as a script would.

#include <sys/wait.h>

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include "tests/support/checks.h"
#include "tests/support/folder.h"

namespace kiln::test {

using Json = nlohmann::json;

/// Whether `text` is `pattern`, in which each "..." stands for anything.
inline bool matches(std::string_view text, std::string_view pattern) {
  const std::size_t gap = pattern.find("...");
  if (gap == std::string_view::npos) return text == pattern;
  if (!text.starts_with(pattern.substr(0, gap))) return false;
  for (std::size_t rest = gap; rest <= text.size(); ++rest) {
    if (matches(text.substr(rest), pattern.substr(gap + 3))) return true;
  }
  return false;
}

/// The fenced blocks of one language on a page of the manual.
inline std::vector<std::string> code_blocks(const std::string& page, const std::string& language) {
  std::vector<std::string> found;
  const std::string fence = "```" + language + "\n";
  for (std::size_t at = 0; (at = page.find(fence, at)) != std::string::npos;) {
    at += fence.size();
    found.push_back(page.substr(at, page.find("```", at) - at));
  }
  REQUIRE_FALSE(found.empty());
  return found;
}

struct Result {
  int status;
  std::string out;
  std::string err;

  Json json() const { return Json::parse(out); }
};

/// A shell in an empty folder, with the tools on its path and the test programs in $P. It sees no CUDA
/// device, and no cache of compiled code.
class Shell : public Folder {
 public:
  Result run(const std::string& command) const {
    const std::string script = capture_.write(
        "script", "set -f; export CUDA_VISIBLE_DEVICES= KILN_CACHE_DIR=; PATH='" KILN_BIN_DIR "':$PATH; P='" +
                      source_path("tests/programs") + "'\ncd '" + path() + "'\n" + command);
    const std::string line =
        "sh '" + script + "' </dev/null >'" + capture_.path("out") + "' 2>'" + capture_.path("err") + "'";
    const int status =
        std::system(line.c_str());  // NOLINT(bugprone-command-processor): a shell is the point.
    return {WEXITSTATUS(status), contents_of(capture_.path("out")), contents_of(capture_.path("err"))};
  }

  std::string output(const std::string& command) const {
    const Result result = run(command);
    REQUIRE_MESSAGE(result.status == 0, (command + "\n" + result.err));
    return result.out;
  }

  Json json(const std::string& command) const { return Json::parse(output(command + " --json")); }
  std::string data(const std::string& command, const std::string& name) const {
    return json(command).at("outputs").at(name).at("data").dump();
  }

  /// Checks the exit status and the error's code, and returns the error.
  Json failure(const std::string& command, int status, const std::string& code) const {
    CAPTURE(command);
    const Result result = run(command + " --json");
    CHECK_EQ(result.status, status);
    CHECK(has(result.err, "\nFix: "));
    Json error = result.json().at("error");
    CHECK_EQ(error.at("code").get<std::string>(), code);
    return error;
  }

  /// Runs the commands in a page's `console` blocks, which must print what it shows.
  void check_transcripts(const std::string& page) const {
    for (const std::string& block : code_blocks(page, "console")) {
      std::string script = "exec 2>&1\n";
      std::string expected;
      std::istringstream lines(block);
      for (std::string line; std::getline(lines, line);) {
        (line.starts_with("$ ") ? script : expected) += line.substr(line.starts_with("$ ") ? 2 : 0) + "\n";
      }
      const std::string actual = run(script).out;
      CHECK_MESSAGE(matches(actual, expected), block, "printed\n", actual);
    }
  }

 private:
  Folder capture_;
};

}  // namespace kiln::test
