#pragma once

// What each layer's options are expected to add to the error of the results, and which to take.

#include "precision/layers.h"

namespace fusee::detail {

// A precision that makes one layer faster than exact.
struct Option {
  Precision precision;
  double saving;                    // Of time.
  std::optional<double> own_error;  // Of the layer's own result, if that was probed.
};

// The errors of different layers are about independent, so their squares add up in the results.
// Each option's square starts from its own error, and is then fitted to all that has been measured.
class ErrorModel {
 public:
  // For each layer, its options.
  explicit ErrorModel(std::vector<std::vector<Option>> options);

  // Takes the error that the results had with these choices.
  void observe(const Choices& choices, double error);

  // The layer stays exact from now on.
  void rule_out(size_t layer) { is_ruled_out_[layer] = true; }

  // The choices that save most while the expected error stays within the limit.
  Choices best_within(double limit) const;

  // Nothing if a layer that is ruled out is not exact.
  std::optional<double> saving(const Choices& choices) const;

  // Null for an exact layer.
  const Option* option(size_t layer, Precision precision) const;

 private:
  using Squares = std::vector<std::vector<double>>;  // For each layer, for each of its options.
  Squares prior_squares() const;
  Squares fitted_squares() const;

  struct Observation {
    std::vector<std::pair<size_t, size_t>> taken;  // Layers, each with the position of its option.
    double square;
  };

  std::vector<std::vector<Option>> options_;
  std::vector<bool> is_ruled_out_;
  std::vector<Observation> observations_;
};

}  // namespace fusee::detail
