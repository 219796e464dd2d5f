#include "backends/cpu/conv/kernels/indirect_conv.h"

#include "backends/cpu/simd/pairs.h"
#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kMostVectors = kRegisters == 16 ? 3 : 4;

// The sums leave a register for each vector of weights and one for the input. Each row also takes
// a general register, of which x86 has ten to spare.
constexpr int strip_height(int vectors) {
  const int fitting = (kRegisters - vectors - 1) / vectors;
  return fitting < 10 ? fitting : 10;
}

template <int R, class Get, class Put>
FUSEE_INLINE void apply_epilogue(const IndirectBlock& g, Vec (&sums)[R], const int64_t (&rows)[R],
                                 int column, Get get, Put put) {
  const RegisterEpilogue& f = g.epilogue;
  if (f.bias != nullptr) {
    const Vec bias = get(f.bias + column);
    FUSEE_UNROLL
    for (Vec& sum : sums) sum = sum + bias;
  }
  if (f.residual != nullptr) {
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      sums[r] = sums[r] + get(f.residual + rows[r] * f.residual_stride + column);
    }
  }
  if (f.clamp) {
    const Vec low = broadcast(f.low), high = broadcast(f.high);
    FUSEE_UNROLL
    for (Vec& sum : sums) sum = min(high, max(low, sum));
  }
  float* const c = g.c + column;
  const int64_t stride = g.c_stride;
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) put(c + rows[r] * stride, sums[r]);
}

template <int R, int V, bool kPaired>
FUSEE_INLINE void store_strip(const IndirectBlock& g, const Vec (&sums)[R][V],
                              const IndirectPixel* pixels) {
  int64_t rows[R];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) rows[r] = pixels[r].row;
  FUSEE_UNROLL
  for (int v = 0; v < V; v += kPaired ? 2 : 1) {
    const int column = (kPaired ? v / 2 : v) * kLanes;
    const auto left = static_cast<int>(g.columns - column);
    if (left <= 0) break;
    Vec totals[R];
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) {
      totals[r] = kPaired ? sum_neighbours(sums[r][v], sums[r][v + 1 < V ? v + 1 : v]) : sums[r][v];
    }
    if (left >= kLanes) {
      apply_epilogue(
          g, totals, rows, column, [](const float* p) { return load(p); },
          [](float* p, Vec x) { store(p, x); });
    } else {
      apply_epilogue(
          g, totals, rows, column, [left](const float* p) { return load_first(p, left); },
          [left](float* p, Vec x) { store_first(p, x, left); });
    }
  }
}

template <int R, int V, bool kPaired>
[[gnu::noinline]] void multiply_strip(const IndirectBlock& g, const IndirectPixel* pixels) {
  constexpr int kStep = kPaired ? 2 : 1;
  const float* a[R];
  Vec sums[R][V];
  FUSEE_UNROLL
  for (int r = 0; r < R; ++r) {
    a[r] = g.input + pixels[r].source;
    prefetch_to_write(g.c + pixels[r].row * g.c_stride + g.output_ahead);
    FUSEE_UNROLL
    for (int v = 0; v < V; ++v) sums[r][v] = zero();
  }
  for (int i = 0; i < g.input_ahead_count; ++i) {
    FUSEE_UNROLL
    for (int r = 0; r < R; ++r) __builtin_prefetch(a[r] + g.input_ahead[i], 0, 2);
  }
  for (const TapRun *run = g.runs, *last = run + g.run_count; run != last; ++run) {
    const float* b = g.weights + run->depth * (V * kLanes / kStep);
    int64_t k = run->offset;
    const int64_t end = k + run->length;
    do {
      Vec weights[V];
      FUSEE_UNROLL
      for (int v = 0; v < V; ++v) weights[v] = load(b + v * kLanes);
      // Or GCC loads the weights again for each row.
      asm volatile("" : "+r"(k) : : "memory");
      FUSEE_UNROLL
      for (int r = 0; r < R; ++r) {
        const Vec x = kPaired ? broadcast_pair(a[r] + k) : broadcast(a[r][k]);
        FUSEE_UNROLL
        for (int v = 0; v < V; ++v) accumulate(sums[r][v], x, weights[v]);
      }
      b += V * kLanes;
      k += kStep;
    } while (k != end);
  }
  store_strip<R, V, kPaired>(g, sums, pixels);
}

FUSEE_INLINE void fetch_some(Lookahead& ahead) {
  const int64_t count = ahead.end - ahead.next < ahead.step ? ahead.end - ahead.next : ahead.step;
  for (int64_t i = 0; i < count; i += kLine) __builtin_prefetch(ahead.next + i, 0, 2);
  ahead.next += count;
}

template <int V, bool kPaired>
void multiply(const IndirectBlock& g, Lookahead& input, Lookahead& weights) {
  constexpr int kTall = strip_height(V);
  // Two FMA units with a latency of four take as long over fewer than eight sums.
  constexpr int kShort = (8 + V - 1) / V;
  for (int64_t done = 0, rows = 0; done < g.pixel_count; done += rows) {
    const int64_t left = g.pixel_count - done;
    // Two short strips may waste less than a tall one and a short one.
    rows = left <= (left > kTall ? 2 * kShort : kShort) ? kShort : kTall;
    const IndirectPixel* pixels = g.pixels + done;
    IndirectPixel filled[kTall];
    if (left < rows) {
      // The last pixel fills the strip up, and is stored several times.
      for (int r = 0; r < kTall; ++r) filled[r] = pixels[r < left ? r : left - 1];
      pixels = filled;
    }
    fetch_some(input);
    fetch_some(weights);
    (rows == kTall ? multiply_strip<kTall, V, kPaired>
                   : multiply_strip<kShort, V, kPaired>)(g, pixels);
  }
}

template <int V, bool kPaired>
constexpr IndirectKernel kernel() {
  if constexpr (V <= kMostVectors) return {strip_height(V), multiply<V, kPaired>};
  return {};
}

constexpr IndirectKernels kTable{
    .lanes = kLanes,
    .most_vectors = kMostVectors,
    .plain = {kernel<1, false>(), kernel<2, false>(), kernel<3, false>(), kernel<4, false>()},
    .paired = {kernel<1, true>(), kernel<2, true>(), kernel<3, true>(), kernel<4, true>()}};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const IndirectKernels& kernel_table<IndirectKernels, FUSEE_TARGET::kIsa>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
