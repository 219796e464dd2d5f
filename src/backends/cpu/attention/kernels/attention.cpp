// Each lane of a vector belongs to one query. The softmax then needs no arithmetic across lanes,
// and keys and values are only ever broadcast, so they are read where they lie.

#include "backends/cpu/attention/kernels/attention.h"

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/math.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

constexpr int kPanel = 2 * kLanes;
using Panel = Vecs<2>;

// 6 x 2 accumulators, 2 operands and a broadcast fill 15 of 16 registers.
constexpr int kMostRows = 6;

int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
int lanes_left(int64_t count) { return static_cast<int>(count < 0 ? 0 : least(count, kLanes)); }
Panel splat(float x) { return {broadcast(x), broadcast(x)}; }

// out[i] = out[i] * *kept + sum over j of a[i * row_step + j * inner_step] * b[j], where out and b
// are arrays of panels. Without `kept`, out is only written.
struct Product {
  float* out;
  const float* a;
  int64_t row_step;
  int64_t inner_step;
  const float* b;
  int64_t inner;
  const Panel* kept;
};

template <int rows>
FUSEE_INLINE void multiply_rows(const Product& p, int64_t first) {
  Vec left[rows], right[rows];
  FUSEE_UNROLL
  for (int i = 0; i < rows; ++i) left[i] = right[i] = zero();
  const int64_t row_step = p.row_step, inner_step = p.inner_step;
  const float* a = p.a + first * row_step;
  const float* end = p.b + p.inner * kPanel;
#pragma GCC unroll 2
  for (const float* b = p.b; b != end; b += kPanel, a += inner_step) {
    const Vec b_left = load(b), b_right = load(b + kLanes);
    FUSEE_UNROLL
    for (int i = 0; i < rows; ++i) {
      const Vec factor = broadcast(a[i * row_step]);
      left[i] = fma(factor, b_left, left[i]);
      right[i] = fma(factor, b_right, right[i]);
    }
  }
  float* out = p.out + first * kPanel;
  const Panel* kept = p.kept;
  FUSEE_UNROLL
  for (int i = 0; i < rows; ++i) {
    if (kept != nullptr) {
      left[i] = fma(load(out + i * kPanel), kept->parts[0], left[i]);
      right[i] = fma(load(out + i * kPanel + kLanes), kept->parts[1], right[i]);
    }
    store(out + i * kPanel, left[i]);
    store(out + i * kPanel + kLanes, right[i]);
  }
}

[[gnu::noinline]] void multiply(const Product& p, int64_t rows) {
  // Fewer than 4 rows leave the FMA units waiting, so 8 are taken as 4 and 4.
  int64_t row = 0;
  for (; rows - row >= kMostRows && rows - row != 8 && rows - row != 9; row += kMostRows) {
    multiply_rows<kMostRows>(p, row);
  }
  for (; rows - row >= 4; row += 4) multiply_rows<4>(p, row);
  for (; row < rows; ++row) multiply_rows<1>(p, row);
}

// Calls `use(column, lane, values)` with each column of `count` rows, a vector of rows at a time.
// The lanes beyond `count` are zero.
template <class Use>
FUSEE_INLINE void for_each_column(const float* rows, int64_t step, int64_t count, int64_t columns,
                                  Use use) {
  for (int lane = 0; lane < kPanel; lane += kLanes) {
    const int height = lanes_left(count - lane);
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int width = lanes_left(columns - column);
      const float* corner = rows + lane * step + column;
      if (height == kLanes && width == kLanes) {
        Vec square[kLanes];
        FUSEE_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load(corner + i * step);
        transpose(square);
        FUSEE_UNROLL
        for (int i = 0; i < kLanes; ++i) use(column + i, lane, square[i]);
      } else {
        Vec square[kLanes];
        for (int i = 0; i < kLanes; ++i) {
          square[i] = i < height ? load_first(corner + i * step, width) : zero();
        }
        transpose(square);
        for (int i = 0; i < width; ++i) use(column + i, lane, square[i]);
      }
    }
  }
}

// One panel's queries against one block of keys.
struct Span {
  int64_t query;
  int64_t queries;
  int64_t key;
  int64_t keys;
};

// Drops the keys at the end that a bool mask hides from all the queries, and says whether it hides
// any of the rest from any.
bool trim_to_mask(const AttentionHead& h, Span& s) {
  uint8_t some_of[kAttentionKeys] = {}, none_of[kAttentionKeys] = {};
  for (int64_t row = 0; row < (h.mask_step == 0 ? 1 : s.queries); ++row) {
    const uint8_t* mask = h.bool_mask + (s.query + row) * h.mask_step + s.key;
    for_each_independent<16>(s.keys, [&](int64_t j) {
      some_of[j] |= mask[j];
      none_of[j] |= mask[j] ^ 1;
    });
  }
  for (; s.keys > 0 && some_of[s.keys - 1] == 0; --s.keys) none_of[s.keys - 1] = 0;
  uint8_t hides = 0;
  for (const uint8_t hidden : none_of) hides |= hidden;
  return hides != 0;
}

[[gnu::noinline]] void add_mask(const AttentionHead& h, const Span& s, float* scores,
                                float* spare) {
  const float* rows = spare;
  int64_t step = kAttentionKeys;
  if (h.added_mask != nullptr) {
    rows = h.added_mask + s.query * h.mask_step + s.key;
    step = h.mask_step;
  } else {
    for (int64_t row = 0; row < (h.mask_step == 0 ? 1 : s.queries); ++row) {
      const uint8_t* mask = h.bool_mask + (s.query + row) * h.mask_step + s.key;
      float* added = spare + row * step;
      for_each_independent<16>(s.keys,
                               [=](int64_t j) { added[j] = mask[j] != 0 ? 0 : -kInfinity; });
    }
  }
  if (h.mask_step == 0) {
    for (int64_t j = 0; j < s.keys; ++j) {
      store(scores + j * kPanel, load_pack<2>(scores + j * kPanel) + rows[j]);
    }
    return;
  }
  for_each_column(rows, step, s.queries, s.keys, [scores](int64_t key, int lane, Vec added) {
    store(scores + key * kPanel + lane, load(scores + key * kPanel + lane) + added);
  });
}

void hide_later_keys(const AttentionHead& h, const Span& s, float* scores) {
  const int64_t first_visible = h.first_query + s.query + 1 - s.key;
  for (int64_t j = first_visible < 0 ? 0 : first_visible; j < s.keys; ++j) {
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      float* at = scores + j * kPanel + lane;
      const Mask hidden = first_lanes(lanes_left(j + 1 - first_visible - lane));
      store(at, select(hidden, broadcast(-kInfinity), load(at)));
    }
  }
}

// The softmax so far. Starting from the lowest finite score, not from -inf, makes the weights of
// a query that sees nothing 0 and not NaN.
struct Running {
  Panel largest;
  Panel sum;
  bool started;
};

// Turns scores into weights, and returns the factor by which earlier weights shrink.
[[gnu::noinline]] Panel weigh(float* scores, int64_t keys, Running& running) {
  Panel even = running.largest, odd = running.largest;
  for (int64_t j = 0; j + 1 < keys; j += 2) {
    even = max(load_pack<2>(scores + j * kPanel), even);
    odd = max(load_pack<2>(scores + (j + 1) * kPanel), odd);
  }
  const Panel largest = max(load_pack<2>(scores + (keys - 1) * kPanel), max(even, odd));
  const Vecs<4> twice = {largest.parts[0], largest.parts[1], largest.parts[0], largest.parts[1]};
  Panel sum = splat(0);
  int64_t j = 0;
  for (; j + 1 < keys; j += 2) {
    const Vecs<4> w = exp_of_nonpositive(load_pack<4>(scores + j * kPanel) - twice);
    store(scores + j * kPanel, w);
    sum = sum + Panel{w.parts[0] + w.parts[2], w.parts[1] + w.parts[3]};
  }
  if (j < keys) {
    const Panel w = exp_of_nonpositive(load_pack<2>(scores + j * kPanel) - largest);
    store(scores + j * kPanel, w);
    sum = sum + w;
  }
  const Panel kept = exp_of_nonpositive(running.largest - largest);
  running.largest = largest;
  running.sum = fma(running.sum, kept, sum);
  return kept;
}

void write_out(const AttentionHead& h, int64_t query, const float* sums, const Running& running) {
  const Panel scales = 1.0F / running.sum;
  const auto unseen = equals(running.sum, 0.0F);
  for (int half = 0; half < 2; ++half) {
    const int height = lanes_left(h.queries - query - half * kLanes);
    float* out = h.out + (query + half * kLanes) * h.out_step;
    for (int64_t e = 0; height > 0 && e < h.value_depth; e += kLanes) {
      const int width = lanes_left(h.value_depth - e);
      Vec square[kLanes];
      FUSEE_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const Vec sum =
            i < width && running.started ? load(sums + (e + i) * kPanel + half * kLanes) : zero();
        square[i] = select(unseen.parts[half], zero(), sum * scales.parts[half]);
      }
      transpose(square);
      for (int i = 0; i < height; ++i) store_first(out + i * h.out_step + e, square[i], width);
    }
  }
}

void panels(const AttentionHead& h, float* scratch) {
  float* scores = scratch;
  float* spare = scores + kAttentionKeys * kPanel;
  const auto queries_of = [&](int64_t panel) {
    return spare + (kAttentionKeys + panel * (h.depth + h.value_depth)) * kPanel;
  };
  const auto sums_of = [&](int64_t panel) { return queries_of(panel) + h.depth * kPanel; };
  const int64_t count = (h.queries + kPanel - 1) / kPanel;
  Running running[kAttentionPanels];
  for (int64_t p = 0; p < count; ++p) {
    running[p] = {splat(-kLargest), splat(0), false};
    for_each_column(h.q + p * kPanel * h.q_step, h.q_step, h.queries - p * kPanel, h.depth,
                    [to = queries_of(p), scale = broadcast(h.scale)](int64_t d, int lane, Vec q) {
                      store(to + d * kPanel + lane, q * scale);
                    });
  }
  for (int64_t key = 0; key < h.keys; key += kAttentionKeys) {
    for (int64_t p = 0; p < count; ++p) {
      Span s{p * kPanel, least(kPanel, h.queries - p * kPanel), key,
             least(kAttentionKeys, h.keys - key)};
      if (h.causal) s.keys = least(s.keys, h.first_query + s.query + s.queries - key);
      const bool masks =
          h.bool_mask != nullptr && s.keys > 0 ? trim_to_mask(h, s) : h.added_mask != nullptr;
      if (s.keys <= 0) continue;
      multiply({scores, h.k + key * h.k_step, h.k_step, 1, queries_of(p), h.depth, nullptr},
               s.keys);
      if (masks) add_mask(h, s, scores, spare);
      if (h.causal) hide_later_keys(h, s, scores);
      const Panel kept = weigh(scores, s.keys, running[p]);
      multiply({sums_of(p), h.v + key * h.v_step, 1, h.v_step, scores, s.keys,
                running[p].started ? &kept : nullptr},
               h.value_depth);
      running[p].started = true;
    }
  }
  for (int64_t p = 0; p < count; ++p) write_out(h, p * kPanel, sums_of(p), running[p]);
}

// ---- One query at a time, with the lanes along the depth.

float dot(const float* a, const float* b, int64_t count) {
  Vec sum = zero();
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) sum = fma(load(a + i), load(b + i), sum);
  const int tail = static_cast<int>(count - i);
  if (tail > 0) sum = fma(load_first(a + i, tail), load_first(b + i, tail), sum);
  return reduce_sum(sum);
}

void one_query(const AttentionHead& h, int64_t query, float* weights) {
  const int64_t keys = h.causal ? least(h.keys, h.first_query + query + 1) : h.keys;
  float largest = -kLargest;
  for (int64_t j = 0; j < keys; ++j) {
    float score = -kInfinity;
    if (h.bool_mask == nullptr || h.bool_mask[query * h.mask_step + j] != 0) {
      score = dot(h.q + query * h.q_step, h.k + j * h.k_step, h.depth) * h.scale;
    }
    if (h.added_mask != nullptr) score += h.added_mask[query * h.mask_step + j];
    weights[j] = score;
    largest = score > largest ? score : largest;
  }
  Vec sums = zero();
  for (int64_t j = 0; j < keys; j += kLanes) {
    const int n = lanes_left(keys - j);
    const Vec w = exp_of_nonpositive(Vecs<1>{load_first(weights + j, n)} - largest).parts[0];
    store_first(weights + j, w, n);
    sums = sums + select(first_lanes(n), w, zero());
  }
  const float sum = reduce_sum(sums);
  const int64_t used = sum == 0 ? 0 : keys;
  const float scale = sum == 0 ? 0 : 1 / sum;
  float* out = h.out + query * h.out_step;
  int64_t e = 0;
  for (; e + 4 * kLanes <= h.value_depth; e += 4 * kLanes) {
    Vecs<4> total{};
    for (int64_t j = 0; j < used; ++j)
      total = fma(load_pack<4>(h.v + j * h.v_step + e), weights[j], total);
    store(out + e, total * scale);
  }
  for (; e < h.value_depth; e += kLanes) {
    const int n = lanes_left(h.value_depth - e);
    Vec total = zero();
    for (int64_t j = 0; j < used; ++j) {
      total = fma(load_first(h.v + j * h.v_step + e, n), broadcast(weights[j]), total);
    }
    store_first(out + e, total * broadcast(scale), n);
  }
}

void one_by_one(const AttentionHead& h, float* scratch) {
  for (int64_t query = 0; query < h.queries; ++query) one_query(h, query, scratch);
}

constexpr AttentionKernels kTable{kPanel, panels, one_by_one};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const AttentionKernels& kernel_table<AttentionKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
