// Products of statically quantised bytes with int8 weights. Their integer sums are exact for any
// bytes and any weights, so every kernel gives the same bits.
//
// Without VNNI, the fastest way is to sum a block of the depth in 16 bits, which may overflow. No
// such sum exceeds the length of its activations, as a vector, times that of its weights. So the
// kernel measures each block of a strip of rows once, and where that length is beyond the limit of
// a panel's block, it widens each pair of products, or else the operands, which is slower.
#pragma once

#include "backends/cpu/gemm/kernels/gemm.h"

namespace fusee::detail::cpu {

// A block has two 16-bit sums: one of pairs 0, 2, 4... of its depths, and one of the others.
inline constexpr int kStaticBlock = 32;

// Beyond this, sums in 32 bits could overflow.
inline constexpr int64_t kDeepestStatic = 65536;

// A block of activations is measured by the squares of their halved magnitudes, each rounded up,
// which total at most this. No limit may reach it.
inline constexpr int32_t kLargestMeasure = 65535;

// The instructions multiply unsigned bytes by signed ones.
enum class ByteSigns : uint8_t {
  // Activations are unsigned and weights are signed. Each column's start takes off the zero point.
  unsigned_rows,
  // Activations have their zero point taken off, modulo 256, and weights have 128 added. This keeps
  // the 16-bit sums small where the zero point is not. Only the plain kernel takes it.
  centred_rows,
};

// A row is its bytes, zeros to the end of a block, and then this word. That is not zero if one of
// the bytes stands for a NaN, and the row's results are then NaN.
[[gnu::always_inline]] constexpr int64_t static_flag_at(int64_t depth) {
  return (depth + kStaticBlock - 1) / kStaticBlock * (kStaticBlock / 4);
}

// A panel has two vectors for each of so many fours of depths, with a byte for each depth. AMX
// takes two blocks at once. Then it has an int32 for each block: the largest measure that cannot
// overflow.
[[gnu::always_inline]] constexpr int64_t static_quads(int64_t depth) {
  return (depth + 2 * kStaticBlock - 1) / (2 * kStaticBlock) * (kStaticBlock / 2);
}

// The rows of the table, of which the first has the scales.
inline constexpr int kStaticStarts = 1;  // The bits of an int32 that takes off the zero point.
inline constexpr int kStaticZeros = 2;   // The activations' zero point, from 0 to 255.
inline constexpr int kStaticTableRows = 3;

// The first two need two words of scratch memory for each row and block.
struct StaticInt8Kernels {
  int panel_width;
  void (*multiply)(const GemmBlock&);
  void (*multiply_centred)(const GemmBlock&);
  void (*multiply_vnni)(const GemmBlock&);  // Null unless the set is AVX2 or AVX-512.
};

}  // namespace fusee::detail::cpu
