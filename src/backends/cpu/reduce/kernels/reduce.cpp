#include "backends/cpu/reduce/kernels/reduce.h"

#include "backends/cpu/machine/isa.h"
#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/pack.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

template <Fold fold, class T>
[[gnu::always_inline]] inline T combine(T total, T x) {
  if constexpr (fold == Fold::sum) return total + x;
  if constexpr (fold == Fold::product) return total * x;
  // NOLINTBEGIN(misc-redundant-expression)
  if constexpr (fold == Fold::max) return (total < x) | (x != x) ? x : total;
  if constexpr (fold == Fold::min) return (x < total) | (x != x) ? x : total;
  // NOLINTEND(misc-redundant-expression)
}

// Equal terms all round a running sum the same way, so the error on flat data grows with the number
// of additions to it. Floats are therefore summed eight at a time, in pairs.
template <Fold fold, class T>
constexpr bool kSumsFloats = fold == Fold::sum && T{1} / 2 > 0;

template <class T>
[[gnu::always_inline]] inline T sum_of_eight(const T* in, int64_t step) {
  return ((in[0] + in[step]) + (in[2 * step] + in[3 * step])) +
         ((in[4 * step] + in[5 * step]) + (in[6 * step] + in[7 * step]));
}

// Folds `count` groups of `width` neighbours, which lie `step` apart, into one group.
template <Fold fold, int width, class T>
[[gnu::always_inline]] inline void fold_groups(T* out, const T* in, int64_t step, int64_t count) {
  T totals[width];
  for (int i = 0; i < width; ++i) totals[i] = in[i];
  int64_t group = 1;
  if constexpr (kSumsFloats<fold, T>) {
    for (; group + 8 <= count; group += 8, in += 8 * step) {
#pragma GCC unroll 4
      for (int i = 0; i < width; ++i) totals[i] += sum_of_eight(in + step + i, step);
    }
  }
  for (; group < count; ++group) {
    in += step;
#pragma GCC unroll 4
    for (int i = 0; i < width; ++i) totals[i] = combine<fold>(totals[i], in[i]);
  }
  for (int i = 0; i < width; ++i) out[i] = totals[i];
}

// Short rows of float32, of at least a vector. The general loop would spend most of its time on
// passing its totals through memory.
constexpr int64_t kShortRow = 32 * kLanes;

FUSEE_INLINE float short_sum(const float* in, int64_t count) {
  Vecs<4> sums{};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) sums = sums + load_pack<4>(in + i);
  Vec rest = load_first(in + count / kLanes * kLanes, static_cast<int>(count % kLanes));
  for (; i + kLanes <= count; i += kLanes) rest = rest + load(in + i);
  return reduce_sum(((sums.parts[0] + sums.parts[1]) + (sums.parts[2] + sums.parts[3])) + rest);
}

// Of at least a vector. NaN is looked for apart, off the chain of maxima.
template <Fold fold>
FUSEE_INLINE float extreme(const float* in, int64_t count) {
  const auto at = [in](int64_t i) { return fold == Fold::max ? load(in + i) : -load(in + i); };
  Vec largest = at(count - kLanes);
  Mask nan = is_nan(largest);
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const Vec a = at(i), b = at(i + kLanes), c = at(i + 2 * kLanes), d = at(i + 3 * kLanes);
    largest = max(largest, max(max(a, b), max(c, d)));
    nan = nan | ((is_nan(a) | is_nan(b)) | (is_nan(c) | is_nan(d)));
  }
  for (; i + kLanes < count; i += kLanes) {
    largest = max(largest, at(i));
    nan = nan | is_nan(at(i));
  }
  if (any(nan)) return __builtin_nanf("");
  return fold == Fold::max ? reduce_max(largest) : -reduce_max(largest);
}

template <Fold fold, class T>
void each_row(void* result, const void* data, int64_t step, int64_t rows, int64_t columns) {
  if constexpr (__is_same(T, float) && fold != Fold::product) {
    if (columns >= kLanes && (fold != Fold::sum || columns <= kShortRow)) {
      for (int64_t row = 0; row < rows; ++row) {
        const float* in = static_cast<const float*>(data) + row * step;
        static_cast<float*>(result)[row] =
            fold == Fold::sum ? short_sum(in, columns) : extreme<fold>(in, columns);
      }
      return;
    }
  }
  constexpr int kWide = 32, kNarrow = 8;
  for (int64_t row = 0; row < rows; ++row) {
    const T* in = static_cast<const T*>(data) + row * step;
    T total = in[0];
    int64_t i = 1;
    if (columns >= kWide) {
      T wide[kWide], narrow[kNarrow];
      fold_groups<fold, kWide>(wide, in, kWide, columns / kWide);
      fold_groups<fold, kNarrow>(narrow, wide, kNarrow, kWide / kNarrow);
      for (i = columns / kWide * kWide; i + kNarrow <= columns; i += kNarrow) {
        for (int k = 0; k < kNarrow; ++k) narrow[k] = combine<fold>(narrow[k], in[i + k]);
      }
      fold_groups<fold, 1>(&total, narrow, 1, kNarrow);
    }
    for (; i < columns; ++i) total = combine<fold>(total, in[i]);
    static_cast<T*>(result)[row] = total;
  }
}

template <Fold fold, class T>
void each_column(void* result, const void* data, int64_t step, int64_t rows, int64_t columns) {
  T* out = static_cast<T*>(result);
  const T* first = static_cast<const T*>(data);
  if (columns < 8) {
    for (int64_t i = 0; i < columns; ++i) fold_groups<fold, 1>(out + i, first + i, step, rows);
    return;
  }
  __builtin_memcpy(out, first, columns * sizeof(T));
  int64_t row = 1;
  if constexpr (kSumsFloats<fold, T>) {
    for (; row + 8 <= rows; row += 8) {
      const T* in = first + row * step;
      for_each_independent<8>(columns, [=](int64_t i) { out[i] += sum_of_eight(in + i, step); });
    }
  }
  for (; row < rows; ++row) {
    const T* in = first + row * step;
    for_each_independent<8>(columns, [=](int64_t i) { out[i] = combine<fold>(out[i], in[i]); });
  }
}

template <Fold fold, class T>
constexpr Folds kFolds = {each_row<fold, T>, each_column<fold, T>};

// Sums and products of integers wrap, so they are computed in `Wrapping`.
template <class T, class Wrapping = T>
Folds find_for(Fold fold) {
  if (fold == Fold::sum) return kFolds<Fold::sum, Wrapping>;
  if (fold == Fold::product) return kFolds<Fold::product, Wrapping>;
  return fold == Fold::max ? kFolds<Fold::max, T> : kFolds<Fold::min, T>;
}

Folds find(Fold fold, DType dtype) {
  if (dtype == f32) return find_for<float>(fold);
  if (dtype == f64) return find_for<double>(fold);
  if (dtype == i32) return find_for<int32_t, uint32_t>(fold);
  if (dtype == i64) return find_for<int64_t, uint64_t>(fold);
  if (dtype == u8) return find_for<uint8_t>(fold);
  if (dtype == boolean) return find_for<uint8_t>(fold == Fold::sum ? Fold::max : fold);
  return {};
}

double squared(double x) { return x * x; }

template <class Term>
[[gnu::always_inline]] inline double wide_sum(const float* in, int64_t count, Term term) {
  constexpr int kWide = 16;
  double total = 0;
  int64_t i = 0;
  if (count >= kWide) {
    double totals[kWide] = {};
    for (; i + kWide <= count; i += kWide) {
#pragma GCC unroll 16
      for (int k = 0; k < kWide; ++k) totals[k] += term(in[i + k]);
    }
    fold_groups<Fold::sum, 4>(totals, totals, 4, kWide / 4);
    total = (totals[0] + totals[1]) + (totals[2] + totals[3]);
  }
  for (; i < count; ++i) total += term(in[i]);
  return total;
}

void wide_row_sums(double* out, const float* in, const double* centres, int64_t step, int64_t rows,
                   int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, in += step) {
    out[row] = centres == nullptr
                   ? wide_sum(in, columns, [](double x) { return x; })
                   : wide_sum(in, columns, [c = centres[row]](double x) { return squared(x - c); });
  }
}

// Four rows at a time, or each sum would wait for its own store.
template <class Term>
[[gnu::always_inline]] inline void add_rows(double* out, const float* in, int64_t step,
                                            int64_t rows, int64_t columns, Term term) {
  for (; rows >= 4; rows -= 4, in += 4 * step) {
    for_each_independent<8>(columns, [=](int64_t i) {
      out[i] += (term(in[i], i) + term(in[step + i], i)) +
                (term(in[2 * step + i], i) + term(in[3 * step + i], i));
    });
  }
  for (; rows > 0; --rows, in += step) {
    for_each_independent<8>(columns, [=](int64_t i) { out[i] += term(in[i], i); });
  }
}

void wide_column_sums(double* out, const float* in, const double* centres, int64_t step,
                      int64_t rows, int64_t columns) {
  __builtin_memset(out, 0, columns * sizeof(double));
  if (centres == nullptr) {
    add_rows(out, in, step, rows, columns, [](double x, int64_t) { return x; });
  } else {
    add_rows(out, in, step, rows, columns,
             [=](double x, int64_t i) { return squared(x - centres[i]); });
  }
}

constexpr ReduceKernels kTable{find, wide_row_sums, wide_column_sums};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const ReduceKernels& kernel_table<ReduceKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
