// Every ```kir block in the README and the manual is run: a whole program as it is, statements in a kernel.

#include <filesystem>
#include <fstream>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "tests/reference/arguments.h"
#include "tests/support/folder.h"

using namespace kiln;

namespace {

struct Example {
  std::string file;
  std::string text;  // Padded with blank lines, so that an error gives the page's line number.
};

void collect(const std::filesystem::path& page, std::vector<Example>& examples) {
  std::ifstream in(page);
  bool inside = false;
  std::size_t number = 0;
  for (std::string line; std::getline(in, line);) {
    ++number;
    if (line.starts_with("```")) {
      inside = line == "```kir";
      if (inside) examples.push_back({page.string(), std::string(number, '\n')});
    } else if (inside) {
      examples.back().text += line + '\n';
    }
  }
}

}  // namespace

TEST_CASE("the manual's programs run without a fault") {
  const std::filesystem::path root = test::source_path("");
  std::vector<Example> examples;
  collect(root / "README.md", examples);
  for (const auto& entry : std::filesystem::directory_iterator(root / "docs")) {
    if (entry.path().extension() == ".md") collect(entry.path(), examples);
  }
  CHECK_GE(examples.size(), 5);
  for (const Example& example : examples) {
    const bool is_whole = example.text.find("\nprogram ") != std::string::npos;
    const std::string text =
        is_whole ? example.text
                 : fmt::format("program p {{ kernel k workgroup(64) groups(1) {{{}}} }}", example.text);
    const Program program = parse(text, {.file_name = example.file});
    Arguments arguments = test::arguments_for(program, [] { return 64; });
    for (Argument& argument : arguments) {
      // Integers may be indices.
      Tensor* tensor = std::get_if<Tensor>(&argument.value);
      if (tensor != nullptr && is_integer(tensor->dtype()))
        *tensor = Tensor(tensor->dtype(), tensor->shape());
    }
    CHECK_NOTHROW(evaluate(program, arguments));
  }
}
