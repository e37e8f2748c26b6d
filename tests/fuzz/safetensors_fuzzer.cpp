// Any bytes are refused, or are tensors that together take no more room than the file.

#include <kiln/files.h>

#include "tests/fuzz/fuzz.h"

namespace {

void read_all(std::string_view contents) {
  using namespace kiln;
  fuzz::accepts([&] {
    const SafetensorsFile file(fuzz::file_with(contents));
    std::size_t bytes = 0;
    for (const std::string& name : file.names()) {
      fuzz::require(file.contains(name), "a tensor that is listed is absent");
      fuzz::accepts([&] {
        const Tensor copy = file.read(name).to_host();
        bytes += copy.bytes().size();
      });
    }
    fuzz::require(bytes < contents.size(), "the tensors are larger than their file");
    fuzz::accepts([&] { file.read("weight"); });
  });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view contents = kiln::fuzz::text_of(data, size);
  read_all(contents);
  // A mutation that changes the header's length seldom gets the first 8 bytes right too, so try them mended.
  constexpr std::size_t prefix = 8;
  const std::size_t close = contents.rfind('}');
  if (close == std::string_view::npos || close < prefix) return 0;
  const std::size_t length = std::min(contents.find_first_not_of(' ', close + 1), size) - prefix;
  std::string mended(contents);
  for (std::size_t i = 0; i < prefix; ++i) mended[i] = static_cast<char>(length >> (8 * i));
  if (mended != contents) read_all(mended);
  return 0;
}
