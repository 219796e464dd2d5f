#pragma once

#include <vector>

#include "eval/fourier_passes.h"
#include "ir/ops.h"

namespace fusee::detail::eval {

// Owns the tables of one transform, in `float` or `double`.
template <class S>
class FourierPlan {
 public:
  FourierPlan(Fourier kind, int64_t points);
  FourierPlan(const FourierPlan&) = delete;
  FourierPlan& operator=(const FourierPlan&) = delete;

  const FourierTables<S>& tables() const { return tables_; }

  // The real numbers that each of the two buffers has to hold.
  int64_t buffer_length() const { return 2 * (tables_.padded + 1); }

 private:
  std::vector<S> roots_, twist_, chirp_, filter_;
  FourierTables<S> tables_;
};

}  // namespace fusee::detail::eval
