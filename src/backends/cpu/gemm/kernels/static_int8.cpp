#include "backends/cpu/gemm/kernels/static_int8.h"

#include "backends/cpu/gemm/kernels/panel_order.h"
#include "backends/cpu/simd/integers.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kQuads = kFixedDepth / 4;

// How many products are added in 16 bits.
enum class Sum : uint8_t { block, pair, none };

void round_pixels(const FixedRounding& rounding) {
  constexpr int kRun = 4 * kLanes;
  static_assert(kFixedOverrun % kRun == 0);
  const FixedRounding job = rounding;  // A copy cannot alias the stores.
  const Vec low = broadcast(job.low), high = broadcast(job.high);
  const IVec lowest = to_int(low);
  for (int64_t pixel = 0; pixel < job.pixels; ++pixel) {
    const float* x = job.x + pixel * job.x_stride;
    uint8_t* bytes = job.bytes + pixel * job.byte_stride;
    Vec total = zero();  // Of clamped values, so it is NaN only if one is.
    const auto round_run = [&](const float* from, int64_t channel, uint8_t* to) {
      Vec clamped[4];
      IVec codes[4];
      FUSEE_UNROLL
      for (int v = 0; v < 4; ++v) {
        const Vec scaled = load(from + v * kLanes) * load(job.factors + channel + v * kLanes);
        clamped[v] = min(high, max(low, scaled));
        codes[v] = to_int(clamped[v]) - lowest;
      }
      total = total + ((clamped[0] + clamped[1]) + (clamped[2] + clamped[3]));
      store_bytes(to, codes);
    };
    int64_t done = 0;
    for (; done + kRun <= job.channels; done += kRun) round_run(x + done, done, bytes + done);
    if (done < job.channels) {
      float rest[kRun] = {};
      uint8_t codes[kRun];
      __builtin_memcpy(rest, x + done, (job.channels - done) * sizeof(float));
      round_run(rest, done, codes);
      __builtin_memcpy(bytes + done, codes, job.channels - done);
    }
    // Weights of zero meet these, so they only have to hold something.
    for (int64_t i = job.channels; i % kFixedDepth != 0; ++i) bytes[i] = 0;
    const bool loud =
        job.quiet != kNeverLoud && largest_squares(bytes, job.byte_stride) > job.quiet;
    job.marks[pixel] = (any(is_nan(total)) ? kHasNan : 0) | (loud ? kLoud : 0);
  }
}

FUSEE_INLINE IVec broadcast_quad(const uint8_t* p) {
  float word;
  __builtin_memcpy(&word, p, sizeof word);
  return bits(broadcast(word));
}

template <Sum kSum, int R>
FUSEE_INLINE void add_block(IVec (*sums)[2], const uint8_t* const (&a)[R], int64_t at,
                            const float* b) {
  [[maybe_unused]] IVec dots[R][2];
  FUSEE_UNROLL
  for (int quad = 0; quad < kQuads; ++quad, b += kWidth) {
    const IVec weights[2] = {bits(load(b)), bits(load(b + kLanes))};
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      const IVec x = broadcast_quad(a[r] + at + 4 * quad);
      FUSEE_UNROLL
      for (int v = 0; v < 2; ++v) {
        if constexpr (kSum == Sum::none) {
          sums[r][v] = add_quads(sums[r][v], x, weights[v]);
        } else if constexpr (kSum == Sum::pair) {
          sums[r][v] = add_halves(sums[r][v], multiply_pairs(x, weights[v]));
        } else {
          dots[r][v] =
              quad == 0 ? multiply_pairs(x, weights[v]) : add_pairs(dots[r][v], x, weights[v]);
        }
      }
    }
  }
  if constexpr (kSum == Sum::block) {
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      FUSEE_UNROLL
      for (int v = 0; v < 2; ++v) sums[r][v] = sums[r][v] + join_halves(dots[r][v]);
    }
  }
}

template <Sum kSum, int R>
void multiply_tile(const FixedBlock& block, const Tile& tile) {
  const GemmBlock& g = block.gemm;
  const int64_t column = tile.panel * kWidth;
  const uint8_t* a[R];
  IVec sums[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    a[r] = block.windows[tile.row + r];
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) sums[r][v] = bits(load(block.starts + column + v * kLanes));
  }
  prefetch_results<R>(g, tile);
  // Where both kinds of sum do not fit in the registers, these belong in memory.
  IVec(*kept)[2] = sums;
  if constexpr (kSum == Sum::block && 4 * R + 5 > kRegisters)
    asm volatile("" : "+r"(kept) : : "memory");
  Fetcher<R, 1, kQuads * kWidth> fetch(tile);
  const float* b = g.b + tile.panel * g.panel_stride;
  for (const int64_t *at = block.offsets, *end = at + g.depth; at != end; ++at) {
    fetch();
    add_block<kSum>(kept, a, *at, b);
    b += kQuads * kWidth;
  }
  Vec scaled[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    const Vec poison = broadcast(block.poison[tile.row + r]);
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) {
      scaled[r][v] = fma(to_float(sums[r][v]), load(block.scales + column + v * kLanes), poison);
    }
  }
  apply_panel_epilogue(g, scaled, tile.row, column);
}

template <Sum kSum>
constexpr void (*kTiles[kHeight])(const FixedBlock&, const Tile&) = {
    multiply_tile<kSum, 1>, multiply_tile<kSum, 2>, multiply_tile<kSum, 3>,
    multiply_tile<kSum, 4>, multiply_tile<kSum, 5>, multiply_tile<kSum, 6>};

template <bool kVnni>
void multiply(const FixedBlock& block) {
  for_each_tile(block.gemm, 0, 256, [&](int64_t rows, const Tile& tile) {
    if constexpr (kVnni) {
      kTiles<Sum::none>[rows - 1](block, tile);
    } else {
      int marks = 0;
      for (int64_t r = 0; r < rows; ++r) marks |= block.marks[tile.row + r];
      ((marks & kLoud) != 0 ? kTiles<Sum::pair> : kTiles<Sum::block>)[rows - 1](block, tile);
    }
  });
}

template <bool kVnni>
constexpr void (*multiplier())(const FixedBlock&) {
  if constexpr (kVnni && !kHasQuads) {
    return nullptr;
  } else {
    return multiply<kVnni>;
  }
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const FixedConvKernels& kernel_table<FixedConvKernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr FixedConvKernels kTable{.panel_width = kWidth,
                                           .round = round_pixels,
                                           .multiply = multiplier<false>(),
                                           .multiply_vnni = multiplier<true>()};
  return kTable;
}

}  // namespace fusee::detail::cpu
