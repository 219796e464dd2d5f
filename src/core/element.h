#pragma once

// The C++ type behind each dtype, and the conversions between them.

#include <bit>
#include <cmath>
#include <complex>
#include <limits>
#include <type_traits>

#include "fusee/tensor.h"

namespace fusee::detail {

struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t result = 0;
    if (magnitude > 0x7f800000U) {
      result = 0x7e00;
    } else if (magnitude >= 0x47800000U) {
      result = 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // Floats near 0.5 are spaced as subnormal halves are, so the addition does the rounding.
      result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000U));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t word = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
    if (magnitude < 0x400U)
      word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(word | ((bits & 0x8000U) << 16));
  }
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : (word + 0x7fffU + ((word >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class T>
inline constexpr bool is_half_type = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
inline constexpr bool is_complex_type =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

// A float truncates toward zero and then wraps as an int64 would. One that int64 cannot hold, and
// NaN, count as the lowest int64, or the lowest int32 where that is the target: C++ leaves these
// cases undefined, and this is what PyTorch gives on x86.
template <class To, class From>
To truncate_float(From value) {
  if constexpr (std::is_same_v<To, uint64_t>) {
    if (value >= From(0x1p63) && value < From(0x1p64)) return static_cast<To>(value);
  }
  if constexpr (std::is_same_v<To, int32_t>) {
    return std::abs(value) < From(0x1p31) ? static_cast<To>(value) : std::numeric_limits<To>::min();
  }
  return static_cast<To>(std::abs(value) < From(0x1p63) ? static_cast<int64_t>(value)
                                                        : std::numeric_limits<int64_t>::min());
}

template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half_type<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (is_complex_type<From> && is_complex_type<To>) {
    return To(value);
  } else if constexpr (is_complex_type<From>) {
    return convert_element<To>(value.real());
  } else if constexpr (is_complex_type<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (is_half_type<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return truncate_float<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

// Calls `f(T{})` with the C++ type of `dtype`.
template <class F>
decltype(auto) with_element_type(DType dtype, F f) {
  // clang-format off
  switch (dtype) {
    case boolean: return f(bool{});
    case u8: return f(uint8_t{});
    case i8: return f(int8_t{});
    case u16: return f(uint16_t{});
    case i16: return f(int16_t{});
    case u32: return f(uint32_t{});
    case i32: return f(int32_t{});
    case u64: return f(uint64_t{});
    case i64: return f(int64_t{});
    case f16: return f(Float16{});
    case bf16: return f(BFloat16{});
    case f32: return f(float{});
    case f64: return f(double{});
    case c64: return f(std::complex<float>{});
    default: return f(std::complex<double>{});
  }
  // clang-format on
}

// The element `offset` elements from a tensor's start, converted to `T`.
template <class T>
T read_element(const Tensor& tensor, int64_t offset = 0) {
  return with_element_type(
      tensor.dtype(), [&]<class E>(E) { return convert_element<T>(tensor.data<E>()[offset]); });
}

template <class T>
void write_element(const Tensor& tensor, int64_t offset, T value) {
  with_element_type(tensor.dtype(),
                    [&]<class E>(E) { tensor.data<E>()[offset] = convert_element<E>(value); });
}

template <class T>
Tensor scalar_tensor(DType dtype, T value) {
  Tensor tensor = Tensor::empty(dtype, {});
  write_element(tensor, 0, value);
  return tensor;
}

}  // namespace fusee::detail
