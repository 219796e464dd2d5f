#pragma once

// From one row of logits to a token, in the order of transformers' logits processors.

#include "fusee/generator.h"

namespace fusee::detail::generation {

// Where one sequence stands.
struct History {
  std::span<const int64_t> tokens;  // The prompt's and the new ones.
  int64_t padding = 0;              // How many at the start are masked.
  int64_t prompt_length = 0;
  int64_t limit = 0;  // The length at which generation ends.
};

// Applies the repetition penalty, and bans and forces tokens.
void apply_rules(const GenerationOptions& options, const History& history, std::span<float> scores);

// The first of the highest scores, where NaN is the highest.
int64_t best_token(std::span<const float> scores);

// Draws with `uniform`, from [0, 1), after the temperature, top-k, top-p and min-p. With
// `output_scores`, those are applied to the scores too. Throws `Error` if no token can be drawn.
int64_t sample_token(const GenerationOptions& options, std::span<float> scores, double uniform);

}  // namespace fusee::detail::generation
