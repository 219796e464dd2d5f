#pragma once

#include <unordered_map>

#include "ir/builder.h"
#include "passes/weight_values.h"

namespace fusee::detail {

// Decides which scales may move from a product's result onto its weights. It remembers what it has
// read of one graph's constants.
class ScaleFolding {
 public:
  // Whether the weights keep their range and digits when multiplied by a channel constant.
  bool is_safe(Value weight, Value scale);

  // The same for a scale that is known only at the call.
  bool is_safe_gate(Value weight, Value gate);

 private:
  struct Bounds {
    Magnitudes magnitudes;
    bool is_fixed_point = false;
  };

  // Nothing for a weight that would have to be computed first.
  std::optional<Bounds> bounds(Value weight, int depth);
  std::optional<Bounds> find_bounds(Value weight, int depth);

  std::unordered_map<ValueId, std::optional<Bounds>> known_;
};

}  // namespace fusee::detail
