#include "backends/cpu/reduce/kernels/normalise.h"

#include "backends/cpu/simd/math.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kWidth = kInterleave * kLanes;

// Sums run in float over this many elements, and in double beyond.
constexpr int64_t kRun = 2048;

int lanes_left(int64_t count) { return count < kLanes ? static_cast<int>(count) : kLanes; }

// The sum of `term(x)` over a row. With `keep`, the terms are also stored in `out`.
template <bool keep, class Term>
FUSEE_INLINE float sum_of(const float* in, int64_t count, float* out, Term term) {
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = count - i < kRun ? count : i + kRun;
    Vecs<kInterleave> sums{};
    for (; i + kWidth <= end; i += kWidth) {
      const auto terms = term(load_pack<kInterleave>(in + i));
      if constexpr (keep) store(out + i, terms);
      sums = sums + terms;
    }
    Vec sum = sum_of_parts(sums);
    for (; i < end; i += kLanes) {
      const int n = lanes_left(end - i);
      const Vec terms = term(Vecs<1>{load_first(in + i, n)}).parts[0];
      if constexpr (keep) store_first(out + i, terms, n);
      sum = sum + select(first_lanes(n), terms, zero());
    }
    if (count <= kRun) return reduce_sum(sum);
    total += reduce_sum(sum);
  }
  return static_cast<float>(total);
}

// Each pass goes over a few rows, whose long chains of dependent instructions then overlap.
constexpr int kBatch = 8;

int64_t batch_of(int64_t rows, int64_t columns) {
  const int64_t fitting = columns <= 256 ? kBatch : columns <= 1024 ? 2 : 1;
  return rows < fitting ? rows : fitting;
}

// Writes `unit(x) * weight + bias` for a row. `moves` is 0 if `bias` is one vector, or else -1.
template <class Unit>
FUSEE_INLINE void write_row(const NormRows& n, const float* x, float* y, const float* bias,
                            int64_t moves, Unit unit) {
  const int64_t whole = n.columns / kLanes * kLanes;
  const int tail = static_cast<int>(n.columns - whole);
#pragma GCC unroll 2
  for (int64_t i = 0; i < whole; i += kLanes) {
    store(y + i, fma(unit(load(x + i)), load(n.weight + i), load(bias + (i & moves))));
  }
  if (tail == 0) return;
  store_first(y + whole,
              fma(unit(load_first(x + whole, tail)), load_first(n.weight + whole, tail),
                  load_first(bias + (whole & moves), tail)),
              tail);
}

template <class Term>
FUSEE_INLINE float mean_of(const float* x, int64_t count, Term term) {
  return sum_of<false>(x, count, nullptr, term) / static_cast<float>(count);
}

// For a row whose spread is so small beside its mean that the mean's rounding error would show.
// The deviations from that mean are exact, and their own mean is the error.
[[gnu::noinline]] void norm_flat_row(const NormRows& n, const float* x, float* y, const float* bias,
                                     int64_t moves, Vec mean) {
  const Vec error = broadcast(mean_of(x, n.columns, [=](auto v) { return v - mean; }));
  const auto centred = [=](auto v) { return (v - mean) - error; };
  const float variance = mean_of(x, n.columns, [=](auto v) { return centred(v) * centred(v); });
  const Vec scale = broadcast(1 / __builtin_sqrtf(variance + n.epsilon));
  write_row(n, x, y, bias, moves, [=](Vec v) { return centred(v) * scale; });
}

void norm(const NormRows& rows) {
  const NormRows n = rows;
  float repeated[kLanes];
  store(repeated, broadcast(*n.bias));
  const float* bias = n.one_bias ? repeated : n.bias;
  const int64_t moves = n.one_bias ? 0 : -1;
  for (int64_t first = 0, batch = 0; first < n.rows; first += batch) {
    batch = batch_of(n.rows - first, n.columns);
    const float* in = n.in + first * n.in_step;
    float means[kBatch] = {}, variances[kBatch], scales[kBatch];
    for (int64_t r = 0; n.centre && r < batch; ++r) {
      means[r] = mean_of(in + r * n.in_step, n.columns, [](auto x) { return x; });
    }
    for (int64_t r = 0; r < batch; ++r) {
      const Vec mean = broadcast(means[r]);
      variances[r] = mean_of(in + r * n.in_step, n.columns,
                             [mean](auto x) { return (x - mean) * (x - mean); });
      scales[r] = 1 / __builtin_sqrtf(variances[r] + n.epsilon);
    }
    for (int64_t r = 0; r < batch; ++r) {
      const Vec mean = broadcast(means[r]), scale = broadcast(scales[r]);
      const float* x = in + r * n.in_step;
      float* y = n.out + (first + r) * n.columns;
      // An infinite variance may be that of the mean's error alone.
      if (n.centre && (means[r] * means[r] > 16 * variances[r] || variances[r] == kInfinity)) {
        norm_flat_row(rows, x, y, bias, moves, mean);
      } else {
        write_row(n, x, y, bias, moves, [=](Vec v) { return (v - mean) * scale; });
      }
    }
  }
}

// A NaN is passed over here, and spreads through the sum instead.
float largest_of(const float* in, int64_t count) {
  const Vec lowest = broadcast(-kInfinity);
  Vec a = lowest, b = lowest;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    a = max(load(in + i), a);
    b = max(load(in + i + kLanes), b);
  }
  for (; i < count; i += kLanes) {
    const int n = lanes_left(count - i);
    a = max(select(first_lanes(n), load_first(in + i, n), lowest), a);
  }
  return reduce_max(max(a, b));
}

void softmax_rows(float* out, const float* in, int64_t in_step, int64_t rows, int64_t columns) {
  const int64_t whole = columns / kLanes * kLanes;
  const int tail = static_cast<int>(columns - whole);
  for (int64_t first = 0, batch = 0; first < rows; first += batch) {
    batch = batch_of(rows - first, columns);
    float largest[kBatch], sums[kBatch];
    for (int64_t r = 0; r < batch; ++r)
      largest[r] = largest_of(in + (first + r) * in_step, columns);
    for (int64_t r = 0; r < batch; ++r) {
      const Vec shift = broadcast(largest[r]);
      sums[r] = sum_of<true>(in + (first + r) * in_step, columns, out + (first + r) * columns,
                             [shift](auto x) { return exp_of_nonpositive(x - shift); });
    }
    for (int64_t r = 0; r < batch; ++r) {
      const Vec scale = broadcast(1 / sums[r]);
      float* y = out + (first + r) * columns;
#pragma GCC unroll 2
      for (int64_t i = 0; i < whole; i += kLanes) store(y + i, load(y + i) * scale);
      if (tail != 0) store_first(y + whole, load_first(y + whole, tail) * scale, tail);
    }
  }
}

// `get` and `put` move one strip of a row.
template <int n, class Get, class Put>
FUSEE_INLINE void softmax_strip(float* out, const float* in, int64_t step, int64_t rows, Get get,
                                Put put) {
  Vecs<n> largest = get(in);
  for (int64_t r = 1; r < rows; ++r) largest = max(get(in + r * step), largest);
  Vecs<n> total{};
  for (int64_t r = 0; r < rows;) {
    Vecs<n> sum{};
    for (const int64_t end = rows - r < 128 ? rows : r + 128; r < end; ++r) {
      const Vecs<n> weight = exp_of_nonpositive(get(in + r * step) - largest);
      put(out + r * step, weight);
      sum = sum + weight;
    }
    total = total + sum;
  }
  const Vecs<n> scale = 1.0F / total;
  for (int64_t r = 0; r < rows; ++r) put(out + r * step, get(out + r * step) * scale);
}

void softmax_columns(float* out, const float* in, int64_t step, int64_t rows, int64_t columns) {
  int64_t i = 0;
  for (; i + kWidth <= columns; i += kWidth) {
    softmax_strip<kInterleave>(
        out + i, in + i, step, rows, [](const float* p) { return load_pack<kInterleave>(p); },
        [](float* p, const Vecs<kInterleave>& x) { store(p, x); });
  }
  for (; i < columns; i += kLanes) {
    const int n = lanes_left(columns - i);
    softmax_strip<1>(
        out + i, in + i, step, rows, [n](const float* p) { return Vecs<1>{load_first(p, n)}; },
        [n](float* p, const Vecs<1>& x) { store_first(p, x.parts[0], n); });
  }
}

constexpr NormaliseKernels kTable{norm, softmax_rows, softmax_columns};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const NormaliseKernels& kernel_table<NormaliseKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
