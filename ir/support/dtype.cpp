#include <kiln/dtype.h>

#include <array>
#include <string>

#include <kiln/error.h>

namespace kiln {

namespace {
constexpr std::array<std::string_view, 13> names = {"bool", "i8",  "u8",  "i16",  "u16", "i32", "u32",
                                                    "i64",  "u64", "f16", "bf16", "f32", "f64"};
}

std::string_view name_of(DType type) {
  const auto number = static_cast<std::size_t>(type);
  if (number < names.size()) return names[number];
  throw Error(ErrorCode::invalid_argument, "no DType has the number " + std::to_string(number),
              "use one of its constants, such as kiln::f32, or `dtype_named`.");
}

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace kiln
