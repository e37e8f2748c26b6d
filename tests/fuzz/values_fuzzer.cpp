// The VALUE of a command line's NAME=VALUE, read as each thing that it can stand for.

#include <kiln/registry.h>

#include "tests/fuzz/fuzz.h"
#include "tools/cli/values.h"

namespace {

using namespace kiln;

/// What a tool prints must read back as the same bits.
void check_printed(const Tensor& tensor) {
  std::string list = "[";
  for (std::size_t i = 0; i < tensor.size(); ++i) list += tensor.get(i).to_string() + ",";
  const Tensor again = cli::parse_list(list + "]", tensor.dtype());
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    fuzz::require(again.get(i) == tensor.get(i) || tensor.get(i).to_string() == "nan", list);
  }
}

void read_as_everything(const cli::Setting& setting) {
  for (const DType type : {boolean, i8, u16, i32, u32, i64, u64, f16, bf16, f32, f64}) {
    std::optional<Tensor> tensor;
    if (!fuzz::accepts([&] { tensor = cli::tensor_value(setting, type); })) continue;
    fuzz::require(fuzz::accepts([&] { check_printed(*tensor); }), "a printed list is refused");
    fuzz::accepts([&] { cli::scalar_value(setting, type); });
  }
  fuzz::accepts([&] { TensorSpec::parse(setting.value); });
  fuzz::accepts([&] {
    const std::string text = Attribute::parse(setting.value).to_string();
    fuzz::require(fuzz::accepts([&] { Attribute::parse(text); }), text);
  });
  constexpr std::string_view program =
      "program p { const first = 2; const a = 4; const b = 1.5; const c: i32 = 1; type T = f32\n"
      "buffer x: read T[a]; kernel k workgroup(a) groups(c) { let v = b } }";
  for (const char* name : {"a", "b", "c", "T"}) {
    fuzz::accepts([&] { parse(program, {.overrides = {{name, setting.value}}}); });
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // A command line has no zero byte. A value may name a file: without a slash, only one in the empty folder
  // that the fuzzer runs in.
  const std::string word(fuzz::text_of(data, size));
  if (word.find_first_of(std::string_view("/\0", 2)) != std::string::npos) return -1;
  fuzz::accepts([&] { read_as_everything(cli::parse_settings({word}).at(0)); });
  return 0;
}
