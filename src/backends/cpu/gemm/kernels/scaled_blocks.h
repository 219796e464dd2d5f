// Products whose depth is cut into blocks, each with a scale for every row and for every column.
//
// A row's block is its header, then its numbers. A panel is two vectors wide, and its block is a
// line of scales, a line of starts, then its numbers. A row's start and a column's are what their
// sum begins from. The last block is filled up with zeros to a multiple of `kScaledStep`.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

inline constexpr int kScaledStep = 16;
inline constexpr int kPanelHeaderLines = 2;

// Winograd's inner product: a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1. The last two terms
// belong to one row and to one column, so they are the starts. That leaves one multiplication and
// two additions for two products, and AMD's processors have adders beside their FMA units.
//
// Its rounding error follows the largest of both operands, so a block is scaled to one size by a
// power of two, and each depth by a factor that evens the weights out. A block whose magnitudes are
// still uneven, or that must give exact sums, has starts of NaN and is multiplied plainly.
//
// Deeper blocks would have over twice the error of eager's product.
inline constexpr int kPairedBlock = 384;
inline constexpr int kPairedHeader = 8;  // The scale, a start for each vector, and padding.

// 16-bit integers, as large as lets no sum of a block's products overflow 32 bits, nor the sum of
// two of them 16 bits.
inline constexpr int kInt16Block = 256;
inline constexpr int kInt16Header = 2;  // The scale and the start.

// Floats that are [depth, panel width], to be written as a panel.
struct ScaledPacking {
  const float* source;
  int64_t stride;
  int64_t depth;
  const float* factors;  // For pairs: a power of two up to 1 for each depth, which divides them.
  float* panel;
};

// All are null unless the set is AVX2 or AVX-512. With AVX-512, int16 needs VNNI.
struct PairedKernels {
  int panel_width;
  int64_t (*pack)(const ScaledPacking&);  // Gives how many blocks may be multiplied in pairs.
  void (*encode)(const EncodingBlock&, const float* factors);  // Filled up to a whole vector.
  void (*multiply)(const GemmBlock&);
  // The same two for a product that takes no pairs at all.
  void (*encode_plainly)(const EncodingBlock&, const float* factors);
  void (*multiply_plainly)(const GemmBlock&);
};

struct Int16Kernels {
  int panel_width;
  void (*pack)(const ScaledPacking&);
  void (*encode)(const EncodingBlock&);
  void (*multiply)(const GemmBlock&);
};

}  // namespace fusee::detail::cpu
