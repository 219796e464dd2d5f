// Products of many rows with AVX512-BF16 and AMX, on the panels that the other kernels read.
// The files of this folder are compiled for AVX-512 alone.
#pragma once

#include "backends/cpu/gemm/kernels/quantised.h"

namespace fusee::detail::cpu {

inline constexpr int kAmxRows = 16;
inline constexpr int kAmxBytes = 4 * kAmxWords;  // Of a row of a tile: a chunk.

// Sums can stay in the tiles only if a whole row has one scale. That is as fine as lets a byte span
// the row, or else 16/247 of its mean magnitude, which the mean scale of `round_blocks` is never
// below. An element is `scale * (base + low + 256 * high)`, and few chunks need their high bytes.
//
// A row is a chunk of these words, then the unsigned low bytes, then the signed high ones.
inline constexpr int kRowScale = 0;
inline constexpr int kRowBase = 1;
inline constexpr int kRowLowStart = 2;  // These two make up for the weights' offset.
inline constexpr int kRowHighStart = 3;
inline constexpr int kRowHighChunks = 4;  // 64 bits. Chunk i sets bit i % 64 if it needs them.
// 1 if the scale is too coarse for some stretch of the row, as beside a far outlier, or else 0.
// Such a row has to be multiplied again, by the kernels that round each block.
inline constexpr int kRowIsUneven = 6;

// Beyond this, sums in 32 bits could overflow.
inline constexpr int64_t kDeepestByteRow = 65536;

// For the same reason, int4 weights become int8 ones with a scale for each column, panel by panel.
// The largest block's scale is so many times its column's, so that -8 of it fits in a byte.
inline constexpr float kLargestBlockScale = 127.0F / 8;

// The rows of a block's table. Its scratch memory has room for a panel of int4 as int8.
inline constexpr int kTableScales = 0;
inline constexpr int kTableTotals = 1;   // For integers: the sum of each column's int8 weights.
inline constexpr int kTableFactors = 2;  // For int4: 256 over each column's scale.

struct AmxKernels {
  // Rows are filled up to whole chunks.
  void (*round_bfloat16)(const EncodingBlock&);
  void (*round_bytes)(const EncodingBlock&);
  void (*widen_nibbles)(const float* panel, int64_t depth, const float* factors, float* bytes);
  void (*multiply_bfloat16)(const GemmBlock&);
  void (*multiply_bfloat16_amx)(const GemmBlock&);
  void (*multiply_int8_amx)(const GemmBlock&);
  void (*multiply_int4_amx)(const GemmBlock&);
  void (*multiply_static_amx)(const GemmBlock&);  // As static_int8.h describes.
};

}  // namespace fusee::detail::cpu
