#include "tests/support/recording.h"

#include <cstdlib>

#include <fmt/core.h>
#include <kiln/evaluate.h>

#include "tools/bundle/case.h"

namespace kiln::test {

namespace {

constexpr const char* variable = "KILN_RECORD_CASES";

std::size_t bytes_of(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

}  // namespace

bool is_recording() { return std::getenv(variable) != nullptr; }

void record_case(std::string_view backend, const Program& program, const Arguments& arguments) {
  if (!is_recording()) return;
  std::size_t bytes = 0;
  for (const Argument& argument : arguments) {
    if (const Tensor* tensor = std::get_if<Tensor>(&argument.value)) bytes += bytes_of(*tensor);
  }
  for (const auto& [name, tensor] : evaluate(program, arguments)) bytes += bytes_of(tensor);
  if (bytes > std::size_t{2} << 20) return;
  const std::filesystem::path folder = std::filesystem::path(std::getenv(variable)) / backend;
  bundle::write_case(folder / fmt::format("{:05}", bundle::cases_in(folder).size()),
                     {"value", program.name(), program.to_text(), arguments});
}

}  // namespace kiln::test
