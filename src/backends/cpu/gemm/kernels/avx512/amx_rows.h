// The three kinds of activations that AMX multiplies: how each is cut into strips that fill a tile,
// and how its sums become results.
#pragma once

#include "backends/cpu/gemm/kernels/avx512/round_rows.h"
#include "backends/cpu/gemm/kernels/avx512/widen_nibbles.h"
#include "backends/cpu/gemm/kernels/static_rows.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// The rows of the product that a tile holds. The tile's own rows are evenly spaced from `a` on.
struct AmxStrip {
  const float* a = nullptr;
  int64_t row = 0;
  int64_t end = 0;
  uint64_t high_chunks = 0;
  uint8_t places[kAmxRows] = {};  // Of each row in the tile.
};

// The last strip overlaps the one before it, for a shorter one would need other shapes.
class EvenRows {
 public:
  EvenRows(const GemmBlock& job, int64_t chunks)
      : gemm(job),
        steps(chunks),
        stride(job.a_stride),
        height(parts(job.rows, parts(job.rows, kAmxRows))) {}

  static int64_t offset(int64_t step) { return step * kAmxWords; }

  AmxStrip even_strip_at(int64_t row) const {
    const int64_t first = smaller(row, gemm.rows - height);
    AmxStrip strip{gemm.a + first * stride, row, first + height};
    for (int i = 0; i < kAmxRows; ++i) strip.places[i] = row - first + i;
    return strip;
  }

  static constexpr int64_t words = kAmxWords;  // Of a row, in each step.
  GemmBlock gemm;
  int64_t steps;
  int64_t stride;
  int64_t height;
};

struct Bfloat16Rows : EvenRows {
  static constexpr Dot kDot = Dot::bfloat16;

  explicit Bfloat16Rows(const GemmBlock& job) : EvenRows(job, parts(job.depth, kAmxBytes / 2)) {}

  AmxStrip strip_at(int64_t row) const { return even_strip_at(row); }

  FUSEE_INLINE Vec result(Vec sum, int64_t /*row*/, int64_t column) const {
    return sum * load(gemm.table + column);
  }
};

struct ByteRows : EvenRows {
  static constexpr Dot kDot = Dot::unsigned_by_unsigned;
  static constexpr Dot kHighDot = Dot::signed_by_unsigned;

  ByteRows(const GemmBlock& job, bool int4)
      : EvenRows(job, parts(job.depth, kAmxBytes)), is_int4(int4) {}

  AmxStrip strip_at(int64_t row) const {
    AmxStrip strip = even_strip_at(row);
    strip.a += kAmxWords;
    for (; row < strip.end; ++row) {
      uint64_t chunks = 0;
      __builtin_memcpy(&chunks, words_of(row) + kRowHighChunks, sizeof chunks);
      strip.high_chunks |= chunks;
    }
    return strip;
  }

  FUSEE_INLINE Vec result(Vec low, int64_t row, int64_t column) const {
    return scaled(total(low, row, kRowLowStart), row, column);
  }

  FUSEE_INLINE Vec result(Vec low, Vec high, int64_t row, int64_t column) const {
    return scaled(
        fma(total(high, row, kRowHighStart), broadcast(256), total(low, row, kRowLowStart)), row,
        column);
  }

  bool is_int4;

 private:
  const float* words_of(int64_t row) const { return gemm.a + row * stride; }

  FUSEE_INLINE Vec total(Vec sum, int64_t row, int start) const {
    return to_float(bits(sum) + bits(broadcast(words_of(row)[start])));
  }

  FUSEE_INLINE Vec scaled(Vec sum, int64_t row, int64_t column) const {
    const Vec unscaled = fma(broadcast(words_of(row)[kRowBase]),
                             load(gemm.table + kTableTotals * gemm.table_stride + column), sum);
    return unscaled * broadcast(words_of(row)[kRowScale]) * load(gemm.table + column);
  }
};

struct StaticRows : EvenRows {
  static constexpr Dot kDot = Dot::unsigned_by_signed;

  explicit StaticRows(const GemmBlock& job) : EvenRows(job, parts(job.depth, kAmxBytes)) {}

  AmxStrip strip_at(int64_t row) const { return even_strip_at(row); }

  FUSEE_INLINE Vec result(Vec sum, int64_t /*row*/, int64_t column) const {
    const IVec starts = bits(load(gemm.table + kStaticStarts * gemm.table_stride + column));
    return to_float(bits(sum) + starts) * load(gemm.table + column);
  }
};

}  // namespace fusee::detail::cpu::FUSEE_TARGET
