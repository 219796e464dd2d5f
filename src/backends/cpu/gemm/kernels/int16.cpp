#include "backends/cpu/gemm/kernels/scaled_tiles.h"
#include "backends/cpu/simd/integers.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

#ifdef __AVX2__

// Without VNNI, only two of the four vector units multiply. Winograd's inner product moves half of
// the multiplications to the others, and in integers it changes no bit, even where a sum wraps.
constexpr bool kIsVnni = kLanes == 16;

// No product of two vectors that are at most this long exceeds 2^31, after rounding too.
constexpr float kLength = 46300;
constexpr float kLargest = 16380;

// The scale of a block with this sum of squares and this largest magnitude, or NaN if an element is
// not finite. Where the squares are out of range, the largest bounds their sum.
FUSEE_INLINE Vec choose_scale(Vec square, Vec largest) {
  const Mask is_in_range = (largest > broadcast(0x1p-50F)) & (largest < broadcast(0x1p50F));
  const Vec bound = largest * broadcast(__builtin_sqrtf(kInt16Block) / kLength);
  const Vec scale = select(is_in_range, sqrt(square) * broadcast(1 / kLength), bound);
  const Vec nan_unless_finite = select(is_nan(square), square, largest * zero());
  return max(max(scale, largest * broadcast(1 / kLargest)), broadcast(0x1p-125F)) +
         nan_unless_finite;
}

// The lanes of two vectors as halves, in order.
FUSEE_INLINE IVec to_halves(IVec first, IVec second) {
#if defined(__AVX512F__) || defined(FUSEE_TARGET_EMULATED)
  using Lanes = int32_t __attribute__((vector_size(4 * kLanes)));
  using Halves = int16_t __attribute__((vector_size(2 * kLanes)));
  const Halves halves[2] = {__builtin_convertvector(reinterpret_cast<Lanes>(first.raw), Halves),
                            __builtin_convertvector(reinterpret_cast<Lanes>(second.raw), Halves)};
  IVec both;
  __builtin_memcpy(&both, halves, sizeof both);
  return both;
#else
  return {_mm256_permute4x64_epi64(_mm256_packs_epi32(first.raw, second.raw), 0xD8)};
#endif
}

// The blocks of kLanes rows are taken together, so that a lane finds each one's scale.
template <bool kWhole>
FUSEE_INLINE void encode_blocks(const EncodingBlock& job, const float* x, int64_t rows,
                                int64_t depth, float* out) {
  const auto read = [&](int64_t row, int64_t k) {
    const float* at = x + row * job.x_stride;
    return kWhole ? load(at + k) : load_within(at, k, depth);
  };
  Vec squares[kLanes], peaks[kLanes], starts[kLanes];
  for (int64_t row = 0; row < kLanes; ++row) {
    Vec square[2] = {zero(), zero()}, peak[2] = {zero(), zero()};
    for (int64_t k = 0; row < rows && k < depth; k += 2 * kLanes) {
      prefetch_tile<1, 2>(x + row * job.x_stride + k + depth, 0);
      FUSEE_UNROLL
      for (int i = 0; i < 2; ++i) {
        const Vec each = read(row, k + i * kLanes);
        square[i] = fma(each, each, square[i]), peak[i] = max(peak[i], abs(each));
      }
    }
    squares[row] = square[0] + square[1], peaks[row] = max(peak[0], peak[1]), starts[row] = zero();
  }
  transpose(squares), transpose(peaks);
  for (int i = 1; i < kLanes; ++i)
    squares[0] = squares[0] + squares[i], peaks[0] = max(peaks[0], peaks[i]);
  const Vec scale = choose_scale(squares[0], peaks[0]);
  float scales[kLanes], inverses[kLanes], totals[kLanes];
  store(scales, scale), store(inverses, broadcast(1) / scale);
  for (int64_t row = 0; row < rows; ++row) {
    const Vec inverse = broadcast(inverses[row]);
    IVec surplus = broadcast_int(0);
    for (int64_t k = 0; k < depth; k += 2 * kLanes) {
      const IVec words =
          to_halves(to_int(read(row, k) * inverse), to_int(read(row, k + kLanes) * inverse));
      store(out + row * job.out_stride + kInt16Header + k / 2, from_bits(words));
      if (!kIsVnni) surplus = add_int16_pairs(surplus, odd_lanes(words), words);
    }
    starts[row] = from_bits(broadcast_int(0) - surplus);
  }
  transpose(starts);
  for (int i = 1; i < kLanes; ++i) starts[0] = from_bits(bits(starts[0]) + bits(starts[i]));
  store(totals, starts[0]);
  for (int64_t row = 0; row < rows; ++row, out += job.out_stride) {
    out[0] = scales[row];
    __builtin_memcpy(out + 1, totals + row, sizeof(float));
  }
}

void encode(const EncodingBlock& block) {
  const EncodingBlock job = block;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < job.rows; row += kLanes) {
    const int64_t rows = least(kLanes, job.rows - row);
    const float* x = job.x + row * job.x_stride;
    float* out = job.out + row * job.out_stride;
    int64_t left = job.depth;
    for (; left >= kInt16Block; left -= kInt16Block) {
      encode_blocks<true>(job, x, rows, kInt16Block, out);
      x += kInt16Block, out += kInt16Header + kInt16Block / 2;
    }
    if (left > 0) encode_blocks<false>(job, x, rows, left, out);
  }
}

void pack_columns(const float* source, int64_t stride, int64_t depth, float* out) {
  Vec square = zero(), largest = zero();
  for (int64_t k = 0; k < depth; ++k) {
    const Vec each = load(source + k * stride);
    square = fma(each, each, square), largest = max(largest, abs(each));
  }
  const Vec scale = choose_scale(square, largest), inverse = broadcast(1) / scale;
  const auto whole = [&](int64_t k) {
    return k < depth ? to_int(load(source + k * stride) * inverse) : broadcast_int(0);
  };
  const auto word = [&](int64_t k) {
    return (whole(k) & broadcast_int(0xFFFF)) | shift_left<16>(whole(k + 1));
  };
  IVec surplus = broadcast_int(0);
  float* words = out + kPanelHeaderLines * kWidth;
  for (int64_t k = 0; k < padded(depth); k += 4, words += 2 * kWidth) {
    const IVec first = word(k), second = word(k + 2);
    store(words, from_bits(first)), store(words + kWidth, from_bits(second));
    if (!kIsVnni) surplus = add_int16_pairs(surplus, first, second);
  }
  store(out, scale), store(out + kWidth, from_bits(broadcast_int(0) - surplus));
}

void pack(const ScaledPacking& job) {
  float* out = job.panel;
  for (int64_t k = 0; k < job.depth; k += kInt16Block) {
    for (int v = 0; v < 2; ++v) {
      pack_columns(job.source + k * job.stride + v * kLanes, job.stride,
                   least(kInt16Block, job.depth - k), out + v * kLanes);
    }
    out += (kPanelHeaderLines + kInt16Block / 2) * kWidth;
  }
}

// Two words of depth. The instructions are volatile so that their order stays as it is written.
template <int R>
FUSEE_INLINE void add_words(IVec (&sums)[R][2], const float* const (&a)[R], int64_t k,
                            const float* b) {
  const IVec first[2] = {bits(load(b)), bits(load(b + kLanes))};
  const IVec second[2] = {bits(load(b + kWidth)), bits(load(b + kWidth + kLanes))};
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    IVec x = bits(broadcast(a[r][k])), y = bits(broadcast(a[r][k + 1]));
    IVec(&sum)[2] = sums[r];
#if defined(FUSEE_TARGET_EMULATED)
    for (int v = 0; v < 2; ++v) {
      sum[v] = add_int16_pairs(add_int16_pairs(sum[v], x, first[v]), y, second[v]);
    }
#elif defined(__AVX512F__)
    FUSEE_UNROLL
    for (int i = 0; i < 4; ++i) {
      asm volatile("vpdpwssd %2, %1, %0"
                   : "+v"(sum[i % 2].raw)
                   : "v"(i < 2 ? x.raw : y.raw), "v"((i < 2 ? first : second)[i % 2].raw));
    }
#else
    IVec s, t;
    asm volatile(
        "vpaddw %[b10], %[x], %[s]\n\tvpaddw %[b11], %[x], %[x]\n\t"
        "vpaddw %[b00], %[y], %[t]\n\tvpaddw %[b01], %[y], %[y]\n\t"
        "vpmaddwd %[t], %[s], %[s]\n\tvpmaddwd %[y], %[x], %[x]\n\t"
        "vpaddd %[s], %[sum0], %[sum0]\n\tvpaddd %[x], %[sum1], %[sum1]"
        : [sum0] "+x"(sum[0].raw), [sum1] "+x"(sum[1].raw), [x] "+x"(x.raw), [y] "+x"(y.raw),
          [s] "=&x"(s.raw), [t] "=&x"(t.raw)
        : [b00] "x"(first[0].raw), [b01] "x"(first[1].raw), [b10] "x"(second[0].raw),
          [b11] "x"(second[1].raw));
#endif
  }
}

struct Int16 {
  // 4 x 2 sums, 4 vectors of weights and 4 operands fill 16 registers.
  static constexpr int kHeight = kIsVnni ? 8 : 4;
  static constexpr bool kTakesSeveralPanels = true;
  static constexpr int kBlock = kInt16Block;
  static constexpr int kInWord = 2;
  static constexpr int kHeader = kInt16Header;
  static constexpr int kWordsPerPrefetch = 4 * kWidth;

  static bool is_plain(const float* /*row*/, int64_t /*depth*/) { return false; }

  template <int R, int P>
  FUSEE_INLINE static void multiply(Vec (&floats)[P][R][2], const float* (&a)[R],
                                    PanelBlock& block) {
    IVec sums[P][R][2];
    FUSEE_UNROLL
    for (int i = 0; i < 2 * P * R; ++i) {
      const int p = i / 2 / R, r = i / 2 % R, v = i % 2;
      sums[p][r][v] = bits(broadcast(a[r][1])) + bits(load(block.starts(p) + v * kLanes));
    }
    for (const float *b = block.begin(), *end = block.end(); b != end;
         advance(a, kScaledStep / 2)) {
      FUSEE_UNROLL
      for (int k = 0; k < kScaledStep / 2; k += 2, b += 2 * kWidth) {
        if (P == 1 && k % 4 == 0) prefetch_and_step(block.ahead, block.ahead_step);
        FUSEE_UNROLL
        for (int p = 0; p < P; ++p) add_words(sums[p], a, kHeader + k, b + p * block.stride);
      }
    }
    FUSEE_UNROLL
    for (int i = 0; i < 2 * P * R; ++i) {
      floats[i / 2 / R][i / 2 % R][i % 2] = to_float(sums[i / 2 / R][i / 2 % R][i % 2]);
    }
  }
};

constexpr Int16Kernels kKernels{
    .panel_width = kWidth, .pack = pack, .encode = encode, .multiply = multiply_scaled<Int16>};

#else

constexpr Int16Kernels kKernels{};

#endif

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const Int16Kernels& kernel_table<Int16Kernels, FUSEE_TARGET::kIsa>() {
  return FUSEE_TARGET::kKernels;
}

}  // namespace fusee::detail::cpu
