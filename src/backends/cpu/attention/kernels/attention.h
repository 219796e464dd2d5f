// Attention for some queries of one head, in float32.
#pragma once

#include <cstdint>

namespace fusee::detail::cpu {

// Steps lead from one position to the next, in elements.
struct AttentionHead {
  float* out;
  int64_t out_step;
  const float* q;
  int64_t q_step;
  const float* k;
  int64_t k_step;
  const float* v;
  int64_t v_step;
  // At most one of the two masks is set. Neighbouring keys are neighbours in it.
  const float* added_mask;
  const uint8_t* bool_mask;
  int64_t mask_step;
  int64_t first_query;  // The position of the first query here, to which the pointers lead.
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
  float scale;
  bool causal;
};

inline constexpr int64_t kAttentionKeys = 96;   // How many keys have scores at one time.
inline constexpr int64_t kAttentionPanels = 4;  // The most panels of queries in one call.

struct AttentionKernels {
  int64_t panel;  // How many queries are computed side by side.
  // Takes panel * (kAttentionPanels * (depth + value_depth) + 2 * kAttentionKeys) floats.
  void (*panels)(const AttentionHead&, float* scratch);
  // For queries too few to fill a panel, as in decoding. Takes `keys` floats.
  void (*one_by_one)(const AttentionHead&, float* scratch);
};

}  // namespace fusee::detail::cpu
