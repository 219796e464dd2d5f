// The three kinds of activations that AMX multiplies: how each is cut into strips that fill a tile,
// and how its sums become results.
#pragma once

#include "backends/cpu/gemm/kernels/avx512/round_rows.h"
#include "backends/cpu/gemm/kernels/avx512/widen_nibbles.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// The rows of the product that a tile holds. The tile's own rows are evenly spaced from `a` on.
struct Strip {
  const float* a = nullptr;
  int64_t row = 0;
  int64_t end = 0;
  uint64_t high_chunks = 0;
  uint8_t places[kAmxRows] = {};  // Of each row in the tile.
};

// The last strip overlaps the one before it, for a shorter one would need other shapes.
class EvenRows {
 public:
  EvenRows(const MatrixBlock& job, int64_t chunks)
      : block(job),
        steps(chunks),
        stride(job.gemm.a_stride),
        height(parts(job.gemm.rows, parts(job.gemm.rows, kAmxRows))) {}

  static int64_t offset(int64_t step) { return step * kAmxWords; }

  Strip even_strip_at(int64_t row) const {
    const int64_t first = smaller(row, block.gemm.rows - height);
    Strip strip{block.gemm.a + first * stride, row, first + height};
    for (int i = 0; i < kAmxRows; ++i) strip.places[i] = row - first + i;
    return strip;
  }

  static constexpr int64_t words = kAmxWords;  // Of a row, in each step.
  MatrixBlock block;
  int64_t steps;
  int64_t stride;
  int64_t height;
};

struct Bfloat16Rows : EvenRows {
  static constexpr Dot kDot = Dot::bfloat16;

  explicit Bfloat16Rows(const MatrixBlock& job)
      : EvenRows(job, parts(job.gemm.depth, kAmxBytes / 2)) {}

  Strip strip_at(int64_t row) const { return even_strip_at(row); }

  FUSEE_INLINE Vec result(Vec sum, int64_t /*row*/, int64_t column) const {
    return sum * load(block.scales + column);
  }
};

struct ByteRows : EvenRows {
  static constexpr Dot kDot = Dot::unsigned_by_unsigned;
  static constexpr Dot kHighDot = Dot::signed_by_unsigned;

  explicit ByteRows(const MatrixBlock& job) : EvenRows(job, parts(job.gemm.depth, kAmxBytes)) {}

  Strip strip_at(int64_t row) const {
    Strip strip = even_strip_at(row);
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

 private:
  const float* words_of(int64_t row) const { return block.gemm.a + row * stride; }

  FUSEE_INLINE Vec total(Vec sum, int64_t row, int start) const {
    return to_float(bits(sum) + bits(broadcast(words_of(row)[start])));
  }

  FUSEE_INLINE Vec scaled(Vec sum, int64_t row, int64_t column) const {
    const Vec steps_taken =
        fma(broadcast(words_of(row)[kRowBase]), load(block.totals + column), sum);
    return steps_taken * broadcast(words_of(row)[kRowStep]) * load(block.scales + column);
  }
};

// No patch is gathered. A tile runs on past the end of a line, and some of its rows are no
// window's.
class FixedRows {
 public:
  static constexpr Dot kDot = Dot::unsigned_by_signed;

  FixedRows(const FixedBlock& job, const WindowSpacing& spacing)
      : block(job),
        blocks(spacing.paired_blocks ? 2 : 1),
        words(blocks * kFixedDepth / 4),
        steps(job.gemm.depth / blocks),
        stride(spacing.bytes / 4) {}

  int64_t offset(int64_t step) const { return block.offsets[step * blocks] >> 2; }

  Strip strip_at(int64_t row) const {
    const uint8_t* first = block.windows[row];
    Strip strip{reinterpret_cast<const float*>(first), row, row};
    for (int place = 0; place < kAmxRows && strip.end < block.gemm.rows; ++place) {
      if (block.windows[strip.end] - first == 4 * place * stride) {
        strip.places[strip.end++ - row] = place;
      }
    }
    return strip;
  }

  FUSEE_INLINE Vec result(Vec sum, int64_t row, int64_t column) const {
    return fma(to_float(bits(sum) + bits(load(block.starts + column))), load(block.scales + column),
               broadcast(block.poison[row]));
  }

  static constexpr int64_t height = kAmxRows;
  FixedBlock block;
  int64_t blocks;  // In each step.
  int64_t words;
  int64_t steps;
  int64_t stride;
};

}  // namespace fusee::detail::cpu::FUSEE_TARGET
