#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace kiln {

/// The type of a value or of an array's elements.
enum class DType : std::uint8_t { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 };

inline constexpr DType boolean = DType::boolean;
inline constexpr DType i8 = DType::i8;
inline constexpr DType u8 = DType::u8;
inline constexpr DType i16 = DType::i16;
inline constexpr DType u16 = DType::u16;
inline constexpr DType i32 = DType::i32;
inline constexpr DType u32 = DType::u32;
inline constexpr DType i64 = DType::i64;
inline constexpr DType u64 = DType::u64;
inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f32 = DType::f32;
inline constexpr DType f64 = DType::f64;

/// The name that `.kir` text uses: "bool", "f32" and so on.
std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);

/// Bytes of one element in memory.
constexpr std::size_t size_of(DType type) {
  if (type == boolean || type == i8 || type == u8) return 1;
  if (type == i16 || type == u16 || type == f16 || type == bf16) return 2;
  return type == i32 || type == u32 || type == f32 ? 4 : 8;
}

constexpr bool is_float(DType type) { return type == f16 || type == bf16 || type == f32 || type == f64; }
constexpr bool is_integer(DType type) { return type != boolean && !is_float(type); }
/// True for the signed integer types only.
constexpr bool is_signed(DType type) { return type == i8 || type == i16 || type == i32 || type == i64; }
/// False for the storage types, which can be held and cast but not computed with.
constexpr bool is_arithmetic(DType type) { return type == boolean || size_of(type) >= 4; }

/// The type that holds the C++ number type `T`.
template <class T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? f32 : f64;
  } else if constexpr (std::is_signed_v<T>) {
    return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
  } else {
    return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? u16 : sizeof(T) == 4 ? u32 : u64;
  }
}

}  // namespace kiln
