#include "backends/cpu/attention/kernels/token_attention.h"

#include "backends/cpu/simd/math.h"
#include "backends/cpu/simd/prefetch.h"

namespace fusee::detail::cpu::FUSEE_TARGET {
namespace {

int lanes_left(int64_t count) { return static_cast<int>(count < kLanes ? count : kLanes); }

FUSEE_INLINE void prefetch_rows(const float* rows, int64_t step, int64_t count, int64_t depth) {
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t i = 0; i < depth; i += kLine) __builtin_prefetch(rows + row * step + i, 0, 2);
  }
}

// A cache's unfilled positions come last, and need not be read.
int64_t keys_in_use(const TokenPiece& p) {
  int64_t keys = p.keys;
  if (p.bool_mask == nullptr || (p.mask_step != 0 && p.heads > 1)) return keys;
  while (keys > 0 && p.bool_mask[keys - 1] == 0) --keys;
  return keys;
}

// The products of q with a vector's worth of keys.
FUSEE_INLINE Vec products(const float* q, const float* const (&keys)[kLanes], int64_t depth) {
  Vec sums[kLanes];
  FUSEE_UNROLL
  for (int j = 0; j < kLanes; ++j) sums[j] = zero();
  int64_t i = 0;
  for (; i + kLanes <= depth; i += kLanes) {
    const Vec x = load(q + i);
    FUSEE_UNROLL
    for (int j = 0; j < kLanes; ++j) sums[j] = fma(x, load(keys[j] + i), sums[j]);
  }
  if (const int tail = lanes_left(depth - i); tail > 0) {
    const Vec x = load_first(q + i, tail);
    FUSEE_UNROLL
    for (int j = 0; j < kLanes; ++j) sums[j] = fma(x, load_first(keys[j] + i, tail), sums[j]);
  }
  transpose(sums);
  FUSEE_UNROLL
  for (int j = 1; j < kLanes; ++j) sums[0] = sums[0] + sums[j];
  return sums[0];
}

// Fetches the values meanwhile, so that two streams from memory overlap.
void score(const TokenPiece& p, int64_t keys, int64_t padded, float* scores) {
  constexpr int64_t kAhead = 2 * kLanes;
  for (int64_t key = 0; key < keys; key += kLanes) {
    const int count = lanes_left(keys - key);
    const float* rows[kLanes];
    FUSEE_UNROLL
    for (int j = 0; j < kLanes; ++j) rows[j] = p.k + (key + (j < count ? j : 0)) * p.k_step;
    if (const int64_t next = key + kAhead; next < keys) {
      prefetch_rows(p.k + next * p.k_step, p.k_step, lanes_left(keys - next), p.depth);
    }
    prefetch_rows(p.v + key * p.v_step, p.v_step, count, p.value_depth);
    for (int64_t head = 0; head < p.heads; ++head) {
      const Vec scaled = products(p.q + head * p.q_step, rows, p.depth) * broadcast(p.scale);
      store(scores + head * padded + key,
            select(first_lanes(count), scaled, broadcast(-kInfinity)));
    }
  }
}

void apply_mask(const TokenPiece& p, int64_t head, int64_t keys, float* scores) {
  if (p.bool_mask != nullptr) {
    const uint8_t* mask = p.bool_mask + head * p.mask_step;
    for (int64_t key = 0; key < keys; ++key) {
      if (mask[key] == 0) scores[key] = -kInfinity;
    }
  }
  for (int64_t key = 0; p.added_mask != nullptr && key < keys; key += kLanes) {
    const Vec added = load_first(p.added_mask + head * p.mask_step + key, lanes_left(keys - key));
    store(scores + key, load(scores + key) + added);
  }
}

// Turns scores into weights. Starting from the lowest finite score, not from -inf, makes the
// weights of a query that sees nothing 0 and not NaN.
void weigh(float* scores, int64_t keys, float& highest, float& sum) {
  Vec most = broadcast(-kLargest);
  for (int64_t key = 0; key < keys; key += kLanes) most = max(load(scores + key), most);
  highest = reduce_max(most);
  Vec sums = zero();
  for (int64_t key = 0; key < keys; key += kLanes) {
    const Vec weights = exp_of_nonpositive(load_pack<1>(scores + key) - highest).parts[0];
    store(scores + key, weights);
    sums = sums + weights;
  }
  sum = reduce_sum(sums);
}

// Sums n vectors of each value at a time, from `first` on, and returns how far that reached.
template <int n>
FUSEE_INLINE int64_t sum_values(const TokenPiece& p, const float* weights, int64_t keys,
                                int64_t first, float* out) {
  for (; first + n * kLanes <= p.value_depth; first += n * kLanes) {
    Vecs<n> total{};
    const float* row = p.v + first;
    for (int64_t key = 0; key < keys; ++key, row += p.v_step) {
      total = fma(load_pack<n>(row), weights[key], total);
    }
    store(out + first, total);
  }
  return first;
}

void attend(const TokenPiece& p, float* scratch) {
  const int64_t keys = keys_in_use(p);
  const int64_t padded = (keys + kLanes - 1) / kLanes * kLanes;
  score(p, keys, padded, scratch);
  for (int64_t head = 0; head < p.heads; ++head) {
    float* weights = scratch + head * padded;
    float* share = p.shares + head * p.share_step;
    apply_mask(p, head, keys, weights);
    weigh(weights, keys, share[p.value_depth], share[p.value_depth + 1]);
    int64_t done = sum_values<8>(p, weights, keys, 0, share);
    done = sum_values<4>(p, weights, keys, done, share);
    for (; done < p.value_depth; done += kLanes) {
      const int n = lanes_left(p.value_depth - done);
      Vec total = zero();
      for (int64_t key = 0; key < keys; ++key) {
        total = fma(load_first(p.v + key * p.v_step + done, n), broadcast(weights[key]), total);
      }
      store_first(share + done, total, n);
    }
  }
}

void merge(float* out, const float* shares, int64_t step, int64_t pieces, int64_t value_depth) {
  float factors[kTokenPieces + kLanes];
  for (int64_t i = 0; i < kTokenPieces + kLanes; ++i) {
    factors[i] = i < pieces ? shares[i * step + value_depth] : -kInfinity;
  }
  float highest = 0;
  float sum = 0;
  weigh(factors, pieces, highest, sum);
  sum = 0;
  for (int64_t i = 0; i < pieces; ++i) sum += factors[i] * shares[i * step + value_depth + 1];
  for (int64_t e = 0; e < value_depth; e += kLanes) {
    const int n = lanes_left(value_depth - e);
    Vec total = zero();
    for (int64_t i = 0; i < pieces; ++i) {
      total = fma(load_first(shares + i * step + e, n), broadcast(factors[i]), total);
    }
    store_first(out + e, sum == 0 ? zero() : total * broadcast(1 / sum), n);
  }
}

constexpr TokenAttentionKernels kTable{attend, merge};

}  // namespace
}  // namespace fusee::detail::cpu::FUSEE_TARGET

namespace fusee::detail::cpu {

template <>
const TokenAttentionKernels& kernel_table<TokenAttentionKernels, Isa::FUSEE_TARGET>() {
  return FUSEE_TARGET::kTable;
}

}  // namespace fusee::detail::cpu
