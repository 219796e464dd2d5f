#pragma once

// Chooses each layer's precision by what is measured.

#include "precision/measurement.h"

namespace fusee::detail {

struct Selection {
  Choices choices;
  Measurement measured;
  std::vector<std::string> notes;  // For each layer, what decided its choice; may be empty.
};

// Gives every layer the precision asked for or its nearest, unless integers would ruin it.
// `floor` is the error that the layers' program has already.
Selection keep_out_ruined(Layers& layers, Meter& meter, Precision asked, double floor);

// The fastest choices on the backend whose error stays under the tolerance by a margin. It takes at
// most about thirty runs over the batches, however many layers there are.
Selection select_fastest(Layers& layers, Meter& meter, const Backend& backend, double tolerance);

// Such as "1.2e-04".
std::string format_error(double error);

}  // namespace fusee::detail
