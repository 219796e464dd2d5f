#include "eval/conversion.h"

#include "core/element.h"
#include "core/strides.h"

namespace fusee::detail::eval {

template <class T>
const T* load(const Tensor& x, int64_t offset, int64_t step, int64_t count, T* buffer) {
  return with_element_type(x.dtype(), [&]<class E>(E) -> const T* {
    if constexpr (std::is_same_v<E, T>) {
      if (step == 1) return x.data<T>() + offset;
    }
    if constexpr (std::is_same_v<E, bool>) {
      // A bitcast or a caller can put any byte here, and C++ may not read such a byte as a bool.
      const uint8_t* in = x.data<uint8_t>() + offset;
      for (int64_t i = 0; i < count; ++i) buffer[i] = in[i * step] != 0 ? T(1) : T(0);
    } else {
      const E* in = x.data<E>() + offset;
      for (int64_t i = 0; i < count; ++i) buffer[i] = convert_element<T>(in[i * step]);
    }
    return buffer;
  });
}

template <class T>
void store(const T* values, int64_t count, const Tensor& out, int64_t offset) {
  with_element_type(out.dtype(), [&]<class E>(E) {
    E* to = out.data<E>() + offset;
    if constexpr (std::is_same_v<E, T>) {
      std::copy_n(values, count, to);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = convert_element<E>(values[i]);
    }
  });
}

template const float* load(const Tensor&, int64_t, int64_t, int64_t, float*);
template const double* load(const Tensor&, int64_t, int64_t, int64_t, double*);
template const int64_t* load(const Tensor&, int64_t, int64_t, int64_t, int64_t*);
template const uint64_t* load(const Tensor&, int64_t, int64_t, int64_t, uint64_t*);
template const Complex* load(const Tensor&, int64_t, int64_t, int64_t, Complex*);
template void store(const float*, int64_t, const Tensor&, int64_t);
template void store(const double*, int64_t, const Tensor&, int64_t);
template void store(const int64_t*, int64_t, const Tensor&, int64_t);
template void store(const uint64_t*, int64_t, const Tensor&, int64_t);
template void store(const Complex*, int64_t, const Tensor&, int64_t);

Tensor converted_copy(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x.clone();
  Tensor out = Tensor::empty(dtype, x.shape());
  with_compute_type(x.dtype(), [&]<class T>(T) {
    T buffer[chunk_length];
    int64_t written = 0;
    for_each_row<1>(x.shape(), {x.strides()}, [&](auto offsets, int64_t length, auto steps) {
      for (int64_t at = 0; at < length; at += chunk_length) {
        const int64_t count = std::min(chunk_length, length - at);
        store(load(x, offsets[0] + at * steps[0], steps[0], count, buffer), count, out, written);
        written += count;
      }
    });
  });
  return out;
}

}  // namespace fusee::detail::eval
