// Attention for one query of each head, as in decoding. The keys are cut into pieces, and each
// piece is read from memory once for all the heads that share it.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// A head's share of a piece is its weighted sum of values, then its highest score, then the sum of
// its weights. Steps are in elements.
struct TokenPiece {
  float* shares;
  int64_t share_step;  // From one head to the next, as are those of q and the mask.
  const float* q;
  int64_t q_step;
  const float* k;
  int64_t k_step;  // From one key to the next.
  const float* v;
  int64_t v_step;
  // At most one of the two masks is set. Neighbouring keys are neighbours in it.
  const float* added_mask;
  const uint8_t* bool_mask;
  int64_t mask_step;
  int64_t heads;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  float scale;
};

inline constexpr int64_t kTokenKeys = 32;    // A piece has a multiple of this, but for the last.
inline constexpr int64_t kTokenPieces = 16;  // The most that there may be.

struct TokenAttentionKernels {
  // Takes a float for each head and key, with the keys rounded up to `kTokenKeys`.
  void (*attend)(const TokenPiece&, float* scratch);
  // One head's result from its shares, which lie `step` apart.
  void (*merge)(float* out, const float* shares, int64_t step, int64_t pieces, int64_t value_depth);
};

}  // namespace fusee::detail::cpu
