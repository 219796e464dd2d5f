// Turns floats into bytes with scales that are known beforehand.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// The kernel works on runs of at most so many channels.
inline constexpr int kQuantiseRun = 64;

// A byte is `min(max(round(x * inverse scale), low), high) + offset`, modulo 256.
struct ByteScale {
  const float* inverse_scales;  // With a run to spare.
  int64_t scale_step;           // 1 if each channel has its own; or 0, with one run of equal ones.
  float low;
  float high;
  int offset;
  uint8_t nan;  // The byte of a NaN.
};

struct QuantiseRows {
  const float* x;
  int64_t x_stride;
  int64_t rows;
  int64_t channels;
  uint8_t* bytes;
  int64_t byte_stride;
  // Whether each row of bytes has room for whole runs. It is then filled up to a multiple of half a
  // run at least, as if with zeros.
  bool fills_runs = false;
};

struct QuantiseKernels {
  bool (*quantise)(const ByteScale&, const QuantiseRows&);  // Gives whether there was a NaN.
};

}  // namespace fusee::detail::cpu
