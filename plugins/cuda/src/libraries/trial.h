#pragma once

#include "driver/driver.h"
#include "libraries/request.h"

namespace fusee::detail::cuda {

inline constexpr int64_t workspace_alignment = 256;

// Runs a routine on memory and a stream of its own, within `Gpu::in_context`. Its inputs all lie in
// the same bytes. Each address is aligned as the request promises and no better, since a routine
// may fail only on the worst.
class Trial {
 public:
  Trial(Gpu& gpu, const Request& request, const Routine& routine);

  bool gives_zero_for_zeros() const;
  bool keeps_nan() const;

  // In a graph, as a plan runs.
  double microseconds() const;

 private:
  // Fills the inputs with one byte and the result with its complement. Gives the magnitudes of the
  // result's first and last elements, as bits.
  std::array<uint64_t, 2> run_on(uint8_t byte) const;

  cu::Context context_;
  const Routine& routine_;
  DType dtype_;
  int64_t input_bytes_ = 0;
  int64_t result_bytes_;
  std::shared_ptr<void> memory_;
  Addresses addresses_;
  cu::Stream stream_;
};

}  // namespace fusee::detail::cuda
