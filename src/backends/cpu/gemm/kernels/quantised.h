// Matrix products whose weights have fewer than 32 bits.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

// A panel is two vectors wide and spans the whole depth. It is made of 32-bit words:
enum class WeightFormat : uint8_t {
  bfloat16,  // For each depth a vector, with the first vector's columns in the low halves. With
             // AVX-512, for each two depths two vectors, with the first depth in the low halves.
  float16,   // For each depth, the columns in order.
  int8,      // For each four depths two vectors, with a byte for each depth, plus 128.
  int4,      // For each block a vector of scales, laid out as bfloat16. Then as int8, but plus 8
             // and with each eight depths in two vectors: the later four in the high nibbles.
};

// With AVX-512, weights of zero fill up panels of bfloat16 and int8 to a multiple of so many words
// in each column, which AMX multiplies at once.
inline constexpr int kAmxWords = 16;

// Integer weights multiply blocks of activations, each a record of 32-bit words: the signed bytes,
// their scale as a float, and what the sums start from to make up for the weights' offset. All
// zeros is a block of zeros.
inline constexpr int kBlockDepth = 32;
inline constexpr int kRecordScale = kBlockDepth / 4;
inline constexpr int kRecordStart = kRecordScale + 1;
inline constexpr int kRecordWords = kRecordStart + 1;

// The most scales that the magnitudes of the sixteen activations in one 16-bit sum may total. With
// int8 weights, rounding adds at most 8 to it, and 255 * 128 < 2^15. With int4 it limits nothing.
inline constexpr float kInt8Total = 247;
inline constexpr float kInt4Total = 16 * 127;

// How activations become records, which are written with no gaps.
struct BlockRounding {
  WeightFormat format;
  float total;  // As in `round_blocks`.
};

// A block's table has the scale of each column.
struct IntegerKernels {
  void (*round)(const EncodingBlock&, const BlockRounding&);
  void (*multiply_int8)(const GemmBlock&);
  void (*multiply_int4)(const GemmBlock&);
};

struct QuantisedKernels {
  int panel_width;
  bool is_avx512;  // Its panels also suit `AmxKernels`.
  void (*multiply_bfloat16)(const GemmBlock&);
  void (*multiply_float16)(const GemmBlock&);
  IntegerKernels integers;
  IntegerKernels vnni;  // Null unless the set is AVX2 or AVX-512. The results are the same.
};

}  // namespace fusee::detail::cpu
