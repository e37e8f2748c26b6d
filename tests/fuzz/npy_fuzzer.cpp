// Any bytes are refused, or are a dense tensor that the file had room for.

#include <kiln/files.h>

#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln;
  fuzz::accepts([&] {
    const Tensor tensor = read_npy(fuzz::file_with(fuzz::text_of(data, size)));
    fuzz::require(tensor.is_contiguous(), "the tensor is not dense");
    fuzz::require(tensor.bytes().size() < size, "the tensor is larger than its file");
    fuzz::require(tensor.cast(f64).size() == tensor.size(), "a cast changes the size");
  });
  return 0;
}
