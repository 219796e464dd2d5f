#include "backends/cpu/gemm/kernels/scaled_tiles.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

#ifdef __AVX2__

// Of each eight depths, the first vector pairs 0 with 1 and 4 with 5, and the second the others.
// Half of the products are then in pairs, which is what the adders can take. In the later four the
// operands are subtracted, so that a mean other than zero does not build up in the starts.

constexpr float kNan = __builtin_nanf("");

// The root mean square that blocks are scaled to. It is so small that no sum overflows which the
// plain product would have kept finite.
constexpr float kSize = 0x1p-8F;

// What a block needs to be multiplied in pairs. The error follows the root mean squares of a row
// and a column, so these see to it that the terms' magnitudes are not far below that.
constexpr float kLeastSquare = 0x1p-80F;  // Of the mean square.
constexpr float kMostSquare = 0x1p80F;
// The mean magnitude squared, over the mean square. It is the share of a row that is not nearly
// zero.
constexpr float kLeastSpread = 1.0F / 6;
// A row may meet only a column's smaller weights. So only so many of them may be under each of two
// shares of its root mean square, and each run of them must have so large a mean magnitude.
constexpr float kTiny = 1.0F / 32, kMostTiny = 1.0F / 8;
constexpr float kSmall = 1.0F / 10, kMostSmall = 1.0F / 4;
constexpr int kRun = 32;
constexpr float kLeastRunMean = 1.0F / 6;
// A column's mean magnitude, over its root mean square. With all its weights of one size, the
// roundings of their sums with a row would not cancel.
constexpr float kMostMean = 0.97F;
// A start, over the usual size of a whole sum. A larger one comes from a pair of outliers.
constexpr float kLargestStart = 3;

// The nearest power of two to the square root.
FUSEE_INLINE Vec nearest_root(Vec square) {
  const IVec exponent = shift_right<23>(bits(square));
  return from_bits(shift_left<23>(shift_right<1>(exponent) + broadcast_int(64)));
}

FUSEE_INLINE float first_lane(Vec x) { return reinterpret_cast<const float*>(&x)[0]; }

// As a mask or counts do. The plain product of those rounds far less than that of other numbers.
FUSEE_INLINE bool starts_with_integers(const float* x, int64_t depth) {
  Vec fractions = zero();
  FUSEE_UNROLL
  for (int k = 0; k < 2 * kScaledStep; k += kLanes) {
    const Vec each = load_within(x, k, depth);
    fractions = fractions + abs(each - round(each));
  }
  return !any(fractions != zero());
}

// `next` is fetched meanwhile, as it may lie in another core's cache.
void encode_block(const float* x, const float* next, const float* factors, int64_t depth,
                  float* header) {
  float* const out = header + kPairedHeader;
  Vec magnitudes[2] = {zero(), zero()}, squares[2] = {zero(), zero()}, pairs[2] = {zero(), zero()};
  const auto add = [&](int i, int64_t k, Vec raw) {
    const Vec even = raw * load(factors + k);
    magnitudes[i] = magnitudes[i] + abs(even);
    squares[i] = fma(even, even, squares[i]);
    pairs[i] = fma(even, from_bits(odd_lanes(bits(even))), pairs[i]);
    store(out + k, even);
  };
  int64_t end = 0;
  for (; end + 2 * kLanes <= depth; end += 2 * kLanes) {
    prefetch_tile<1, 2>(next + end, 0);
    add(0, end, load(x + end)), add(1, end + kLanes, load(x + end + kLanes));
  }
  for (; end < padded(depth); end += kLanes) add(0, end, load_within(x, end, depth));

  const auto count = static_cast<float>(depth);
  const float magnitude = reduce_sum(magnitudes[0] + magnitudes[1]);
  const float square = reduce_sum(squares[0] + squares[1]), mean_square = square / count;
  float lanes[kLanes], starts[2] = {};
  store(lanes, pairs[0] + pairs[1]);
  FUSEE_UNROLL
  for (int i = 0; i < kLanes; i += 8) {
    starts[0] += lanes[i + 4] - lanes[i], starts[1] += lanes[i + 6] - lanes[i + 2];
  }
  const float largest_start = kLargestStart * __builtin_sqrtf(count) * mean_square;
  if (!(mean_square > kLeastSquare && mean_square < kMostSquare &&
        magnitude * magnitude >= kLeastSpread * count * square &&
        __builtin_fabsf(starts[0]) <= largest_start &&
        __builtin_fabsf(starts[1]) <= largest_start && !starts_with_integers(x, depth))) {
    // A scale of zero makes the sums of zeros exact.
    header[0] = magnitude == 0 ? 0 : 1;
    header[1] = header[2] = magnitude == 0 ? 0 : kNan;
    return;
  }
  const Vec scale = nearest_root(broadcast(mean_square)) * broadcast(1 / kSize);
  const Vec inverse = from_bits(broadcast_int(254 << 23) - bits(scale));
  for (int64_t k = 0; k < end; k += kLanes) store(out + k, load(out + k) * inverse);
  header[0] = first_lane(scale);
  for (int v = 0; v < 2; ++v) header[1 + v] = starts[v] * first_lane(inverse * inverse);
}

void encode_plain_block(const float* x, const float* /*next*/, const float* factors, int64_t depth,
                        float* header) {
  header[0] = 1;
  for (int64_t k = 0; k < padded(depth); k += kLanes) {
    store(header + kPairedHeader + k, load_within(x, k, depth) * load(factors + k));
  }
}

template <auto kEncodeBlock>
void encode(const EncodingBlock& block, const float* factors) {
  const EncodingBlock job = block;  // A copy cannot alias the stores.
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.x + row * job.x_stride;
    float* out = job.out + row * job.out_stride;
    for (int64_t k = 0; k < job.depth; k += kPairedBlock, out += kPairedHeader + kPairedBlock) {
      kEncodeBlock(x + k, x + k + job.x_stride, factors + job.first + k,
                   least(kPairedBlock, job.depth - k), out);
    }
  }
}

// Writes the block of one vector of columns, times `inverse`.
void write_columns(const ScaledPacking& job, int v, Vec inverse, float* out) {
  for (int64_t k = 0; k < padded(job.depth); ++k) {
    const Vec weights = k < job.depth ? load(job.source + k * job.stride + v * kLanes) *
                                            (inverse * broadcast(1 / job.factors[k]))
                                      : zero();
    store(out + (kPanelHeaderLines + k) * kWidth, weights);
  }
}

// `size` is each column's root mean square.
Mask has_even_magnitudes(const float* weights, int64_t depth, Vec size) {
  const Vec count = broadcast(static_cast<float>(depth)), one = broadcast(1);
  Vec tiny = zero(), small = zero(), total = zero(), run = zero(),
      least_run = size * broadcast(kRun);
  for (int64_t k = 0; k < depth; ++k) {
    const Vec magnitude = abs(load(weights + k * kWidth));
    tiny = tiny + select(magnitude < size * broadcast(kTiny), one, zero());
    small = small + select(magnitude < size * broadcast(kSmall), one, zero());
    total = total + magnitude, run = run + magnitude;
    if (k % kRun == kRun - 1) least_run = min(least_run, run), run = zero();
  }
  return (tiny <= count * broadcast(kMostTiny)) & (small <= count * broadcast(kMostSmall)) &
         (least_run >= size * broadcast(kRun * kLeastRunMean)) &
         (total <= count * size * broadcast(kMostMean));
}

// Gives whether every column of the vector may be multiplied in pairs.
bool pack_columns(const ScaledPacking& job, int v) {
  const float* const source = job.source + v * kLanes;
  float* const out = job.panel + v * kLanes;
  const Vec count = broadcast(static_cast<float>(job.depth)), one = broadcast(1);
  Vec square = zero(), largest = zero();
  for (int64_t k = 0; k < job.depth; ++k) {
    const Vec raw = load(source + k * job.stride), even = raw * broadcast(1 / job.factors[k]);
    square = fma(even, even, square), largest = max(largest, abs(raw));
  }
  const Vec mean_square = square / count;
  const Mask is_used = (largest != zero()) | is_nan(square);
  const Mask is_in_range =
      (mean_square > broadcast(kLeastSquare)) & (mean_square < broadcast(kMostSquare));
  const Vec scale = select(is_in_range, nearest_root(mean_square) * broadcast(1 / kSize), one);
  write_columns(job, v, one / scale, out);

  const Vec size = sqrt(mean_square) / scale;
  // Integers and other numbers of up to 12 bits are multiples of this, and their sums must be
  // exact.
  const Vec unit = from_bits(bits(largest) & broadcast_int(0xFF << 23)) * broadcast(0x1p-12F);
  const Vec units = one / select(is_in_range, unit, one);
  Vec fractions = zero(), starts[2] = {zero(), zero()};
  const float* const weights = out + kPanelHeaderLines * kWidth;
  for (int64_t k = 0; k < job.depth; ++k) {
    const Vec multiple = load(source + k * job.stride) * units;
    fractions = fractions + abs(multiple - round(multiple));
  }
  for (int64_t k = 2 * v; k < padded(job.depth); k += 4) {
    const Vec pair = load(weights + k * kWidth) * broadcast(k % 8 < 4 ? -1 : 1);
    starts[k / 8 % 2] = fma(pair, load(weights + (k + 1) * kWidth), starts[k / 8 % 2]);
  }
  const Vec start = starts[0] + starts[1];
  store(out, select(is_used, scale, zero()));
  store(out + kWidth, start);
  const Mask suits = is_in_range & (fractions > zero()) &
                     has_even_magnitudes(weights, job.depth, size) &
                     (abs(start) <= broadcast(kLargestStart) * sqrt(count) * size * size);
  return !any(is_used & (select(suits, one, zero()) == zero()));
}

bool pack_block(const ScaledPacking& job) {
  if (pack_columns(job, 0) && pack_columns(job, 1)) return true;
  for (int v = 0; v < 2; ++v) {
    write_columns(job, v, broadcast(kSize), job.panel + v * kLanes);
    store(job.panel + v * kLanes, broadcast(1 / kSize));
    store(job.panel + kWidth + v * kLanes, broadcast(kNan));
  }
  return false;
}

int64_t pack(const ScaledPacking& job) {
  int64_t paired = 0;
  float* out = job.panel;
  for (int64_t k = 0; k < job.depth; k += kPairedBlock) {
    const int64_t depth = least(kPairedBlock, job.depth - k);
    paired +=
        pack_block({job.source + k * job.stride, job.stride, depth, job.factors + k, out}) ? 1 : 0;
    out += (kPanelHeaderLines + kPairedBlock) * kWidth;
  }
  return paired;
}

// Two depths, which vector V multiplies as a pair, and the other plainly. Subtracted, the pair's
// product holds the two terms with a minus sign.
template <int V, bool kSubtract, int R>
FUSEE_INLINE void add_pair(Vec (&sums)[R][2], const float* const (&a)[R], int64_t k,
                           const float* b) {
  const Vec first[2] = {load(b), load(b + kLanes)};
  const Vec second[2] = {load(b + kWidth), load(b + kWidth + kLanes)};
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    Vec &plain = sums[r][1 - V], &paired = sums[r][V];
#ifdef FUSEE_TARGET_EMULATED
    const Vec x = broadcast(a[r][k]), y = broadcast(a[r][k + 1]);
    plain = fma(y, second[1 - V], fma(x, first[1 - V], plain));
    paired = kSubtract ? fnma(x - second[V], y - first[V], paired)
                       : fma(x + second[V], y + first[V], paired);
#else
    // As one statement, or GCC moves sums between registers and spills some from a full tile.
#define FUSEE_ADD_PAIR(combine, multiply)                                                          \
  asm volatile(                                                                                    \
      "vbroadcastss %[a0], %[x]\n\tvbroadcastss %[a1], %[y]\n\t"                                   \
      "vfmadd231ps %[c0], %[x], %[plain]\n\tvfmadd231ps %[c1], %[y], %[plain]\n\t" combine         \
      " %[b1], %[x], %[x]\n\t" combine " %[b0], %[y], %[y]\n\t" multiply " %[x], %[y], %[paired]"  \
      : [plain] "+v"(plain.raw), [paired] "+v"(paired.raw), [x] "=&v"(x), [y] "=&v"(y)             \
      : [a0] "m"(a[r][k]), [a1] "m"(a[r][k + 1]), [b0] "v"(first[V].raw), [b1] "v"(second[V].raw), \
        [c0] "v"(first[1 - V].raw), [c1] "v"(second[1 - V].raw))
    decltype(Vec::raw) x, y;
    if constexpr (kSubtract) {
      FUSEE_ADD_PAIR("vsubps", "vfnmadd231ps");
    } else {
      FUSEE_ADD_PAIR("vaddps", "vfmadd231ps");
    }
#undef FUSEE_ADD_PAIR
#endif
  }
}

// It issues a prefetch for every `kLinesPerPrefetch` of a panel.
template <int kLinesPerPrefetch, int R, int P>
FUSEE_INLINE void multiply_plainly(Vec (&sums)[P][R][2], const float* (&a)[R], PanelBlock& block) {
  constexpr int kUnroll = 8;
  FUSEE_UNROLL
  for (int i = 0; i < P * R; ++i) sums[i / R][i % R][0] = sums[i / R][i % R][1] = zero();
  for (const float *b = block.begin(), *end = block.end(); b != end; advance(a, kUnroll)) {
    FUSEE_UNROLL
    for (int k = 0; k < kUnroll; ++k, b += kWidth) {
      if (P == 1 && k % kLinesPerPrefetch == 0) prefetch_and_step(block.ahead, block.ahead_step);
      FUSEE_UNROLL
      for (int p = 0; p < P; ++p) {
        const Vec weights[2] = {load(b + p * block.stride), load(b + p * block.stride + kLanes)};
        FUSEE_UNROLL
        for (int r = 0; r < R; ++r) {
          const Vec x = broadcast(a[r][kPairedHeader + k]);
          accumulate(sums[p][r][0], x, weights[0]), accumulate(sums[p][r][1], x, weights[1]);
        }
      }
    }
  }
}

struct FloatBlocks {
  static constexpr int kBlock = kPairedBlock;
  static constexpr int kInWord = 1;
  static constexpr int kHeader = kPairedHeader;
};

struct Plain : FloatBlocks {
  static constexpr int kHeight = kRegisters == 16 ? 6 : 8;
  static constexpr bool kTakesSeveralPanels = true;
  static constexpr int kWordsPerPrefetch = 2 * kWidth;

  static bool is_plain(const float* /*row*/, int64_t /*depth*/) { return true; }

  template <int R, int P>
  FUSEE_INLINE static void multiply(Vec (&sums)[P][R][2], const float* (&a)[R], PanelBlock& block) {
    multiply_plainly<kWordsPerPrefetch / kWidth>(sums, a, block);
  }
};

struct Paired : FloatBlocks {
  // 5 x 2 sums, 4 vectors of weights and 2 broadcasts fill 16 registers.
  static constexpr int kHeight = kRegisters == 16 ? 5 : 8;
  static constexpr bool kTakesSeveralPanels = false;
  static constexpr int kWordsPerPrefetch = 4 * kWidth;

  static bool is_plain(const float* row, int64_t depth) {
    for (; depth > 0; depth -= kBlock, row += kHeader + kBlock) {
      if (__builtin_isnan(row[1])) return true;
    }
    return false;
  }

  template <int R>
  FUSEE_INLINE static void multiply(Vec (&tile)[1][R][2], const float* (&a)[R], PanelBlock& block) {
    if (block.is_plain || __builtin_isnan(*block.starts(0))) {
      return multiply_plainly<kWordsPerPrefetch / kWidth>(tile, a, block);
    }
    Vec(&sums)[R][2] = tile[0];
    FUSEE_UNROLL
    for (int i = 0; i < 2 * R; ++i) {
      sums[i / 2][i % 2] = broadcast(a[i / 2][1 + i % 2]) + load(block.starts(0) + i % 2 * kLanes);
    }
    for (const float *b = block.begin(), *end = block.end(); b != end; advance(a, kScaledStep)) {
      FUSEE_UNROLL
      for (int k = 0; k < kScaledStep; k += 2, b += 2 * kWidth) {
        // Weights leave L2 half again as fast as for the plain tile, too fast to be waited for.
        prefetch_tile<1, 4>(b + 8 * kWidth, 0);
        if (k % 4 == 0) prefetch_and_step(block.ahead, block.ahead_step);
        if (k % 8 == 0) add_pair<0, false>(sums, a, kHeader + k, b);
        if (k % 8 == 2) add_pair<1, false>(sums, a, kHeader + k, b);
        if (k % 8 == 4) add_pair<0, true>(sums, a, kHeader + k, b);
        if (k % 8 == 6) add_pair<1, true>(sums, a, kHeader + k, b);
      }
    }
  }
};

constexpr PairedKernels kKernels{.panel_width = kWidth,
                                 .pack = pack,
                                 .encode = encode<encode_block>,
                                 .multiply = multiply_scaled<Paired>,
                                 .encode_plainly = encode<encode_plain_block>,
                                 .multiply_plainly = multiply_scaled<Plain>};

#else

constexpr PairedKernels kKernels{};

#endif

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const PairedKernels& kernel_table<PairedKernels, FUSEE_TARGET::kIsa>() {
  return FUSEE_TARGET::kKernels;
}

}  // namespace fusee::detail::cpu
