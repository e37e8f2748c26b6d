// Every ```kir block in the README and the manual is run: a whole program as it is, statements in a kernel.

#include <filesystem>
#include <fstream>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "ir/binding.h"
#include "tests/support/checks.h"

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

/// 64 for each param that has no default, and random contents for each input.
Arguments arguments_for(const Program& program) {
  ir::Module sized = ir::module_of(program);
  Arguments arguments;
  for (const ParamInfo& param : program.params()) {
    if (!param.default_value) arguments.push_back({param.name, Scalar(64).cast(param.type)});
  }
  // With no buffer to be given, binding works out the sizes from the params alone.
  std::vector<ir::SymbolRef> inputs;
  for (ir::Decl& decl : sized.decls) {
    if (decl.kind != ir::DeclKind::buffer) continue;
    ir::Symbol buffer = *decl.symbol;
    if (buffer.access != BufferAccess::read && buffer.access != BufferAccess::read_write) continue;
    buffer.access = BufferAccess::scratch;
    inputs.push_back(decl.symbol = ir::make_symbol(std::move(buffer)));
  }
  std::erase_if(sized.decls, [](const ir::Decl& decl) { return decl.kind == ir::DeclKind::view; });
  const ir::Sizes sizes = ir::bind_arguments(sized, arguments).sizes;
  for (const ir::SymbolRef& input : inputs) {
    const Shape& shape = sizes.arrays.at(input.get()).dims;
    arguments.push_back({input->name, test::random_tensor(input->type, shape, arguments.size())});
  }
  return arguments;
}

}  // namespace

TEST_CASE("the manual's programs run without a fault") {
  const std::filesystem::path root = KILN_SOURCE_DIR;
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
    CHECK_NOTHROW(evaluate(program, arguments_for(program)));
  }
}
