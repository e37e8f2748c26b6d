// Any bytes are refused, or are metadata and tensors that each lie within the file.

#include <kiln/gguf.h>

#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln;
  fuzz::accepts([&] {
    const GgufFile file(fuzz::file_with(fuzz::text_of(data, size)));
    for (const std::string& name : file.names()) {
      fuzz::accepts([&] {
        const Tensor copy = file.read(name).to_host();
        fuzz::require(copy.bytes().size() < size, "a tensor is larger than its file");
      });
    }
  });
  return 0;
}
