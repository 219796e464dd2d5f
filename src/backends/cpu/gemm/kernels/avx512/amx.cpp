#include "backends/cpu/gemm/kernels/avx512/amx.h"

#include "backends/cpu/gemm/kernels/avx512/amx_gemm.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

template <int R>
void multiply_pairs(const GemmBlock& g, const Tile& tile) {
  constexpr int kUnroll = 4;  // Past the depth, both operands hold zeros.
  const float* a[R];
  Vec sums[R][2];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    a[r] = g.a + (tile.row + r) * g.a_stride;
    sums[r][0] = sums[r][1] = zero();
  }
  prefetch_results<R>(g, tile);
  Fetcher<R, 1, kUnroll * kWidth> fetch(tile);
  const float* b = g.b + tile.panel * g.panel_stride;
  for (int64_t done = 0, words = parts(g.depth, 2); done < words; done += kUnroll) {
    fetch();
    FUSEE_UNROLL
    for (int k = 0; k < kUnroll; ++k, b += kWidth) {
      const Vec weights[2] = {load(b), load(b + kLanes)};
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = broadcast(a[r][done + k]);
        add_bfloat16_pairs(sums[r][0], weights[0], x);
        add_bfloat16_pairs(sums[r][1], weights[1], x);
      }
    }
  }
  const int64_t column = tile.panel * kWidth;
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    FUSEE_UNROLL
    for (int v = 0; v < 2; ++v) sums[r][v] = sums[r][v] * load(g.table + column + v * kLanes);
  }
  apply_panel_epilogue(g, sums, tile.row, column);
}

void multiply_bfloat16(const GemmBlock& block) {
  static constexpr void (*kTiles[kHeight])(const GemmBlock&, const Tile&) = {
      multiply_pairs<1>, multiply_pairs<2>, multiply_pairs<3>,
      multiply_pairs<4>, multiply_pairs<5>, multiply_pairs<6>};
  for_each_tile(block, 0, 256,
                [&](int64_t rows, const Tile& tile) { kTiles[rows - 1](block, tile); });
}

void multiply_bfloat16_amx(const GemmBlock& block) { AmxGemm(Bfloat16Rows(block)).run(); }

template <bool kInt4>
void multiply_bytes_amx(const GemmBlock& block) {
  AmxGemm(ByteRows(block, kInt4)).run();
}

void multiply_static_amx(const GemmBlock& block) {
  AmxGemm(StaticRows(block)).run();
  spoil_flagged_rows(block);
}

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const AmxKernels& kernel_table<AmxKernels, FUSEE_TARGET::kIsa>() {
  using namespace FUSEE_TARGET;
  static constexpr AmxKernels kTable{.round_bfloat16 = round_bfloat16,
                                     .round_bytes = round_bytes,
                                     .widen_nibbles = widen_nibbles,
                                     .multiply_bfloat16 = multiply_bfloat16,
                                     .multiply_bfloat16_amx = multiply_bfloat16_amx,
                                     .multiply_int8_amx = multiply_bytes_amx<false>,
                                     .multiply_int4_amx = multiply_bytes_amx<true>,
                                     .multiply_static_amx = multiply_static_amx};
  return kTable;
}

}  // namespace fusee::detail::cpu
