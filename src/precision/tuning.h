#pragma once

// From a program and what the user asked for to a session: calibrates, measures and chooses.

#include "precision/measurement.h"
#include "runtime/session.h"

namespace fusee::detail {

struct Tuning {
  Precision precision = Precision::exact;
  std::optional<double> tolerance;

  // Gives the next batch, whose memory nothing else writes to, or nothing after the last. It is
  // empty if there is nothing to measure on.
  std::function<std::optional<Batch>()> next_batch;

  // An example need not have usable elements, and does not calibrate static quantisation.
  bool is_example = false;

  // If set, it is called between runs, and may throw to stop them.
  std::function<void()> poll;
};

struct TuningBackends {
  const Backend& asked;
  const Backend& measured;  // The same one, unless that can only compile.
  const Backend& exact;     // The same device as that, with no rounding of its own.
  const Backend& host;      // For calibration.
};

// The session's `explain` says what was chosen and measured. Throws an `InputError` if the options
// do not fit together, or a batch does not fit the program.
std::unique_ptr<Session> tune(Program program, const Tuning& tuning, const TuningBackends& backends,
                              int threads);

}  // namespace fusee::detail
