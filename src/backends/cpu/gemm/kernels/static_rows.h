// What kernels look for in statically quantised rows: NaNs, and blocks whose 16-bit sums may
// overflow.
//
//   measure_block<R, kSigns>(a, stride, zero, record)
//
// writes the largest measure of the R rows' sums to record[0]. For centred rows, record[1 + r] is
// what row r's two sums start from to make up for the weights' offset. There the measure is the
// largest possible if an activation does not fit in a signed byte, or a pair of them totals more
// than 128 either way, for its products with weights of up to 255 could then saturate.
#pragma once

#include "backends/cpu/gemm/kernels/static_int8.h"
#include "backends/cpu/simd/vec.h"

namespace fusee::detail::cpu::FUSEE_TARGET {

// After the product. A NaN would have passed through all of the epilogue that is done by then.
inline void spoil_flagged_rows(const GemmBlock& g) {
  const float* flags = g.a + static_flag_at(g.depth);
  for (int64_t row = 0; row < g.rows; ++row) {
    if (flags[row * g.a_stride] == 0) continue;
    for (int64_t i = 0; i < g.columns; ++i) g.c[row * g.c_stride + i] = __builtin_nanf("");
  }
}

#ifdef __AVX2__

// Word r of the result is the total of the words of rows[r], with their halves kept apart.
template <int R, class Add>
FUSEE_INLINE __m256i total_each(const __m256i (&rows)[R], Add add) {
  const auto two = [&](int r) {
    const __m256i a = rows[r < R ? r : 0], b = rows[r + 1 < R ? r + 1 : 0];
    return add(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
  };
  const auto four = [&](__m256i a, __m256i b) {
    return add(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
  };
  static_assert(R <= 6);
  const __m256i last = two(4), a = four(two(0), two(2)), b = four(last, last);
  return add(_mm256_blend_epi32(a, b, 0xF0), _mm256_permute2x128_si256(a, b, 0x21));
}

template <int R, ByteSigns kSigns>
FUSEE_INLINE void measure_block(const uint8_t* a, int64_t stride, int zero, int32_t* record) {
  const __m256i none = _mm256_setzero_si256();
  __m256i squares[R];
  [[maybe_unused]] __m256i pairs[R], lowest = none, highest = none, largest_pair = none;
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r, a += stride) {
    __m256i x = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(a));
    if constexpr (kSigns == ByteSigns::centred_rows) {
      pairs[r] = _mm256_maddubs_epi16(_mm256_set1_epi8(1), x);
      largest_pair = _mm256_max_epi16(largest_pair, _mm256_abs_epi16(pairs[r]));
      lowest = _mm256_min_epi8(lowest, x), highest = _mm256_max_epi8(highest, x);
      x = _mm256_abs_epi8(x);
    }
    // Half of 255 is negative as a signed byte, which only makes the unsigned total larger.
    const __m256i half = _mm256_avg_epu8(x, none);
    squares[r] = _mm256_maddubs_epi16(half, half);
  }
  const __m256i all =
      total_each(squares, [](__m256i x, __m256i y) { return _mm256_adds_epu16(x, y); });
  const __m128i both = _mm_max_epu16(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  record[0] = ~_mm_cvtsi128_si32(_mm_minpos_epu16(~both)) & kLargestMeasure;
  if constexpr (kSigns == ByteSigns::centred_rows) {
    // One that has wrapped round lies outside the range that the zero point allows.
    const auto least = static_cast<char>(zero < 128 ? -zero : -128);
    const auto most = static_cast<char>(zero > 128 ? 255 - zero : 127);
    const __m256i unfit = _mm256_cmpgt_epi8(_mm256_set1_epi8(least), lowest) |
                          _mm256_cmpgt_epi8(highest, _mm256_set1_epi8(most)) |
                          _mm256_cmpgt_epi16(largest_pair, _mm256_set1_epi16(128));
    if (_mm256_movemask_epi8(unfit) != 0) record[0] = kLargestMeasure;
    const __m256i totals =
        total_each(pairs, [](__m256i x, __m256i y) { return _mm256_add_epi16(x, y); });
    const __m256i starts = _mm256_mullo_epi16(totals, _mm256_set1_epi16(-128));
    __builtin_memcpy(record + 1, &starts, R * sizeof(int32_t));
  }
}

#else

template <int R, ByteSigns kSigns>
FUSEE_INLINE void measure_block(const uint8_t* a, int64_t stride, int zero, int32_t* record) {
  constexpr bool kCentred = kSigns == ByteSigns::centred_rows;
  int32_t largest = 0;
  for (int r = 0; r < R; ++r, a += stride) {
    int32_t squares[4] = {}, totals[4] = {}, unfit = 0;
    for (int i = 0; i < kStaticBlock; i += 4) {
      int32_t x[4];
      for (int j = 0; j < 4; ++j) {
        x[j] = kCentred ? static_cast<uint8_t>(a[i + j] + zero) - zero : a[i + j];
        const int32_t half = (__builtin_abs(x[j]) + 1) >> 1;
        squares[j] += half * half, totals[j] += x[j];
        unfit |= (x[j] + 128) >> 8;
      }
      unfit |= int{__builtin_abs(x[0] + x[1]) > 128} | int{__builtin_abs(x[2] + x[3]) > 128};
    }
    for (int j = 0; j < 4; j += 2) {
      if (squares[j] + squares[j + 1] > largest) largest = squares[j] + squares[j + 1];
    }
    if constexpr (kCentred) {
      if (unfit != 0) largest = kLargestMeasure;
      const int16_t starts[2] = {static_cast<int16_t>(-128 * (totals[0] + totals[1])),
                                 static_cast<int16_t>(-128 * (totals[2] + totals[3]))};
      __builtin_memcpy(record + 1 + r, starts, sizeof starts);
    }
  }
  record[0] = largest;
}

#endif

}  // namespace fusee::detail::cpu::FUSEE_TARGET
