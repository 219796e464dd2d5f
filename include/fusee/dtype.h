#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fusee {

/// The type of a tensor's elements. `c64` and `c128` are pairs of `f32` and of `f64`.
enum class DType : uint8_t {
  boolean,
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  u64,
  i64,
  f16,
  bf16,
  f32,
  f64,
  c64,
  c128,
};
using enum DType;

/// Bytes in one element.
int64_t element_size(DType dtype);

/// The name that PyTorch uses, such as "float32".
std::string_view dtype_name(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

constexpr bool is_integer(DType dtype) { return dtype >= u8 && dtype <= i64; }
constexpr bool is_floating(DType dtype) { return dtype >= f16 && dtype <= f64; }
constexpr bool is_complex(DType dtype) { return dtype >= c64; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == u8 || dtype == u16 || dtype == u32 || dtype == u64;
}

}  // namespace fusee
