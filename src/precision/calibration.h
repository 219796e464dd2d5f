#pragma once

// Static int8: what convolutions read on typical arguments decides their scales and their weights.

#include "precision/static_quantisation.h"
#include "runtime/session.h"

namespace fusee::detail {

class Calibration {
 public:
  // The batches are arguments of the program's first method.
  explicit Calibration(Program program);

  // The float program, which also gives statistics and writes to no argument.
  const Program& probe() const { return probe_; }

  // `session` runs the probe on the host. Its state goes from one batch to the next, as in calls.
  // Throws an `InputError` if the arguments do not fit, or an activation is not finite.
  void observe(Session& session, std::span<const Tensor> arguments);

  // The program in int8. Throws an `InputError` if no batch was observed.
  Program finish(int threads) const;

 private:
  Program program_;
  Program probe_;
  std::vector<Site> sites_;
  std::vector<std::vector<size_t>> probed_;  // For each variant, the sites that it summarises.
  std::vector<Statistics> statistics_;       // For each of the sites' filters.
  int64_t batches_ = 0;
};

}  // namespace fusee::detail
