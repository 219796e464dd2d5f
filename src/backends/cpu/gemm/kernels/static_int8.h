// Convolutions of int8 filters with activations whose steps are fixed. The activations become an
// image of unsigned bytes that includes its padding, so each tap of each window lies at a constant
// distance from the window's first, and no patch is gathered.
//
// Without VNNI, summing a block in 16 bits halves the multiplications. No such sum exceeds the
// length of its bytes, as a vector, times that of its weights. Rounding marks the few pixels for
// which that could overflow, and the rows that read one widen each pair instead.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

// So many channels are summed in 16 bits: pairs 0, 2, 4... in one sum, and the others in another.
inline constexpr int kFixedDepth = 32;

// A pixel's marks.
inline constexpr uint8_t kHasNan = 1;  // No byte can hold it.
inline constexpr uint8_t kLoud = 2;

// As `quiet`, for a kernel that has no sums in 16 bits.
inline constexpr int32_t kNeverLoud = INT32_MAX;

// Some pixels, to be written as bytes: `min(max(round(x * factor), low), high) - low`.
struct FixedRounding {
  const float* x;
  int64_t x_stride;
  int64_t pixels;
  int64_t channels;
  const float* factors;  // One for each channel, and zeros up to a multiple of `kFixedOverrun`.
  float low;
  float high;
  uint8_t* bytes;
  int64_t byte_stride;  // The channels, in whole blocks; or more, with `kNeverLoud`.
  int32_t quiet;        // The most that the squares of one sum's bytes total in a pixel not loud.
  uint8_t* marks;
};

inline constexpr int kFixedOverrun = 64;

// `gemm.depth` counts blocks, and `gemm.a` is not used. A panel has, for each four channels, two
// vectors with a signed byte for each.
struct FixedBlock {
  GemmBlock gemm;
  const uint8_t* const* windows;  // For each row, its first byte.
  const int64_t* offsets;         // From there to each block.
  const float* scales;            // One for each column of whole panels.
  const float* starts;            // Likewise: the bits of the int32 that its sum starts from.
  const float* poison;            // For each row, zero or NaN.
  const uint8_t* marks;           // For each row, those of all its pixels.
};

struct FixedConvKernels {
  int panel_width;
  void (*round)(const FixedRounding&);
  // No pair of weights may total more than 128, or less than -128.
  void (*multiply)(const FixedBlock&);
  void (*multiply_vnni)(const FixedBlock&);  // Null unless the set is AVX2 or AVX-512.
};

}  // namespace fusee::detail::cpu
