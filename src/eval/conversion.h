#pragma once

// Arithmetic is written for five types and not for every dtype: operands are converted to one of
// them, which loses nothing, and results are converted back, which rounds or wraps once.

#include <complex>
#include <type_traits>

#include "fusee/tensor.h"

namespace fusee::detail::eval {

using Complex = std::complex<double>;

// The dtype in which sums and products accumulate.
constexpr DType wide_dtype(DType dtype) {
  if (is_complex(dtype)) return c128;
  if (is_floating(dtype)) return f64;
  return dtype == u64 ? u64 : i64;
}

// Calls `f(T{})` with the C++ type of `wide_dtype(dtype)`.
template <class F>
void with_wide_type(DType dtype, F f) {
  switch (wide_dtype(dtype)) {
    case c128:
      return f(Complex{});
    case f64:
      return f(double{});
    case u64:
      return f(uint64_t{});
    default:
      return f(int64_t{});
  }
}

// As `with_wide_type`, but with `float` for the dtypes that compute in float32.
template <class F>
void with_compute_type(DType dtype, F f) {
  if (is_floating(dtype) && dtype != f64) return f(float{});
  with_wide_type(dtype, f);
}

// Elements that are converted at a time: few enough to stay in the first cache.
inline constexpr int64_t chunk_length = 512;

// `count` elements of `x`, from `offset` and `step` apart, as adjacent `T`s. They are in `buffer`
// unless `x` holds them in that form already.
template <class T>
const T* load(const Tensor& x, int64_t offset, int64_t step, int64_t count, T* buffer);

// Converts `count` values to adjacent elements of `out`.
template <class T>
void store(const T* values, int64_t count, const Tensor& out, int64_t offset);

// A new dense tensor.
Tensor converted_copy(const Tensor& x, DType dtype);

// A dense tensor, which is `x` itself if that will do.
inline Tensor converted(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x.dense() : converted_copy(x, dtype);
}
inline Tensor widened(const Tensor& x) { return converted(x, wide_dtype(x.dtype())); }

}  // namespace fusee::detail::eval
